wv_test(transport wv_transport)
