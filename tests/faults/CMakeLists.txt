# The daemon's own objects, linked with failing_memory.c in front of each source of memory.
get_target_property(sources opd SOURCES)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/server/)
add_executable(opd_failing failing_memory.c ${sources})
target_link_libraries(opd_failing PRIVATE opd_net)
foreach(name mmap munmap opd_spare_take opd_spare_take_zeroed opd_spare_give opd_arena_alloc
             opd_arena_string opd_arena_defer opd_arena_own opd_allocator_take
             opd_allocator_charge opd_task_new)
  target_link_options(opd_failing PRIVATE LINKER:--wrap=${name})
endforeach()
