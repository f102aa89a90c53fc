wv_test(world wv_world)

# One rank of a byte-checked all-to-all, for real launchers here and for tests/hosts.
add_executable(world_rank rank_main.cpp)
target_link_libraries(world_rank PRIVATE wv_world)

foreach(launcher open_mpi mpich)
  set(name world.Launchers.Two_${launcher}_jobs_run_side_by_side)
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/mpirun_test.sh ${launcher}
                                $<TARGET_FILE:world_rank>)
  set_tests_properties(${name} PROPERTIES TIMEOUT 120 LABELS world SKIP_RETURN_CODE 77)
endforeach()
