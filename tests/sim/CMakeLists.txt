wv_test(sim wv_sim)
if(WARPVERBS_SANITIZE)
  set_source_files_properties(targets_test.cpp PROPERTIES COMPILE_DEFINITIONS WARPVERBS_FEW_CASES)
endif()
