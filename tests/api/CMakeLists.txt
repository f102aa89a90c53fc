wv_test(api test_support PRIVILEGED *.OfAnotherUser*)

# The tests themselves need no speed, and compile in half the time without it.
target_compile_options(api_test PRIVATE -O0)
