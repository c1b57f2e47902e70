# Linked against the stand-ins, but with no path to them: LD_LIBRARY_PATH picks them or NVIDIA's.
add_executable(skipped_collective skipped_collective.cpp)
target_link_libraries(skipped_collective PRIVATE fakegpu_cudart fakegpu_nccl)
set_target_properties(skipped_collective PROPERTIES SKIP_BUILD_RPATH ON
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
