wv_test(base wv_base ${CMAKE_DL_LIBS})
