wv_test(wire wv_wire)
target_compile_definitions(wire_test PRIVATE CAPTURES="${PROJECT_SOURCE_DIR}/tests/data/captures")
