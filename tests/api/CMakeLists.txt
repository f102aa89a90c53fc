wv_test(api test_support many_cores PRIVILEGED *.OfAnotherUser*)
if(WARPVERBS_SANITIZE)  # It would replace their allocator, which checks more.
  set_source_files_properties(footprint_test.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()
