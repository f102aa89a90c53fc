wv_test(api test_support PRIVILEGED *.OfAnotherUser*)
