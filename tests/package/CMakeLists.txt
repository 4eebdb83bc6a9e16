# A user's project, against an installed opd.
cmake_minimum_required(VERSION 3.18)
project(user C)
find_package(opd ${WANTED} REQUIRED)

add_executable(add ${SOURCES}/add.c)
target_link_libraries(add PRIVATE opd::opd)

file(GLOB_RECURSE source ${SOURCES}/rotary.c)
add_library(rotary MODULE ${source})
target_link_libraries(rotary PRIVATE opd::headers)
