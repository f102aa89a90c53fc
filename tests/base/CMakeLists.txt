wv_test(base wv_base)
