wv_test(stat wv_nic)

# What tests/cli/stat_test.py and trial_test.py watch.
add_executable(stat_subject subject.cpp)
target_link_libraries(stat_subject PRIVATE emulated_gpu)
target_compile_options(stat_subject PRIVATE -O0)

if(TARGET many_queues)
  set(pairs 4096)
  if(WARPVERBS_SANITIZE)  # Its shadow of the queues' untouched rings would take gigabytes.
    set(pairs 128)
  endif()
  add_test(NAME stat.ManyQueuePairsMoveCheckedDataWithFewDescriptors
           COMMAND sh -c "ulimit -n 1024 && exec \"$0\" ${pairs}" $<TARGET_FILE:many_queues>)
  set_tests_properties(stat.ManyQueuePairsMoveCheckedDataWithFewDescriptors PROPERTIES TIMEOUT 300
                       LABELS stat ENVIRONMENT "WARPVERBS_PORTS=24791-24990;WARPVERBS_PEER_TIMEOUT=30s")
endif()
