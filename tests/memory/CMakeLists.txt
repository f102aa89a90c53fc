wv_test(memory wv_memory)
