add_executable(agent_c agent.c)
set_target_properties(agent_c PROPERTIES OUTPUT_NAME c
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/agents)
target_link_libraries(agent_c PRIVATE opd_client bench_measure Threads::Threads)
