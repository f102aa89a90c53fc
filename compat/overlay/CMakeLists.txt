# It is loaded into every process under `warpverbs run`, and is called before their sanitizers or
# C++ runtimes are ready, so it uses the C library alone.
add_library(wv_overlay SHARED files.cpp folders.cpp tree.cpp)
target_include_directories(wv_overlay PRIVATE ${PROJECT_SOURCE_DIR}/compat)
target_include_directories(wv_overlay SYSTEM PRIVATE ${IBVERBS_INCLUDE_DIR})
target_compile_options(wv_overlay PRIVATE -fno-exceptions -fno-sanitize=all -U_FORTIFY_SOURCE)
target_link_options(wv_overlay PRIVATE -fno-sanitize=all LINKER:--as-needed LINKER:--no-undefined)
target_link_libraries(wv_overlay PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(wv_overlay PROPERTIES OUTPUT_NAME warpverbs-overlay
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/warpverbs
                      CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
