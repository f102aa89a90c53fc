wv_test(api test_support PRIVILEGED *.OfAnotherUser*)
if(WARPVERBS_SANITIZE)
  set_source_files_properties(footprint_test.cpp PROPERTIES COMPILE_OPTIONS -DWARPVERBS_TEST_SANITIZED)
endif()
