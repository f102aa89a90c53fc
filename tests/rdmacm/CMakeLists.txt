if(TARGET wv_rdmacm)
  wv_test(rdmacm wv_rdmacm wv_headers)
endif()
