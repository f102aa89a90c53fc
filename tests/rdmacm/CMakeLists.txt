if(NOT TARGET wv_rdmacm)
  return()
endif()

wv_test(rdmacm wv_rdmacm wv_headers)
if(WARPVERBS_SANITIZE STREQUAL thread)
  target_compile_definitions(rdmacm_test PRIVATE WARPVERBS_TEST_THREAD_SANITIZER)
endif()
