wv_test(transport wv_transport)
set_source_files_properties(simulation_test.cpp PROPERTIES COMPILE_OPTIONS -O1)
