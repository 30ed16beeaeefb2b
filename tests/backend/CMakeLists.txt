ds_test(backend SOURCES half_test.cpp LINK ds_kernel)
# It needs models and an engine to make realistic instructions, and those targets are declared later.
ds_test(cuda SOURCES cuda_test.cpp LINK ds_engine ds_models)
add_executable(survivor survivor.cpp)
target_link_libraries(survivor PRIVATE ds_engine ds_models)
set_target_properties(survivor PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
