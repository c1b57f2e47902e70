# Only its header: the library is opened at run time, if it is there.
find_path(LIBUNWIND_INCLUDE_DIR libunwind.h REQUIRED)

add_library(hangsight_shim SHARED
  backward_caller.cpp
  bound_wrappers.cpp
  communicator.cpp
  creation.cpp
  cuda_driver.cpp
  failure_notes.cpp
  gpu_marks.cpp
  graphs.cpp
  hooks_calls.cpp
  hooks_communicators.cpp
  hooks_cuda.cpp
  hooks_dlsym.cpp
  hooks_graphs.cpp
  hooks_loader.cpp
  hooks_memory.cpp
  host_thread.cpp
  input_sampler.cpp
  launch.cpp
  launcher.cpp
  library_directory.cpp
  library_search.cpp
  loader_use.cpp
  log.cpp
  mark_poller.cpp
  native_stack.cpp
  nccl_copy.cpp
  nccl_info.cpp
  nccl_lookup.cpp
  orders.cpp
  origin.cpp
  own_stack.cpp
  printer.cpp
  python_end.cpp
  python_runtime.cpp
  real_dlsym.cpp
  real_nccl.cpp
  real_runtime.cpp
  registry.cpp
  shim.cpp
  site_writer.cpp
  sites.cpp
  stack_shapes.cpp
  stamp.cpp
  stream_order.cpp
  symbol_table.cpp
  unwinder.cpp
  watcher_link.cpp
  watcher_spawn.cpp)
set_target_properties(hangsight_shim PROPERTIES OUTPUT_NAME hangsight
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
make_guest_library(hangsight_shim ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(hangsight_shim PRIVATE LINKER:--no-undefined
  LINKER:--dynamic-list=${CMAKE_CURRENT_SOURCE_DIR}/interposable.list)
set_property(TARGET hangsight_shim APPEND PROPERTY LINK_DEPENDS
  ${CMAKE_CURRENT_SOURCE_DIR}/interposable.list)
# Copying small fields in wide registers stalls on the stores that have just made them.
target_compile_options(hangsight_shim PRIVATE -fno-tree-slp-vectorize)
target_include_directories(hangsight_shim PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(hangsight_shim SYSTEM PRIVATE ${LIBUNWIND_INCLUDE_DIR})
target_link_libraries(hangsight_shim PRIVATE hangsight_shared nvidia_headers spdlog_headers
  Threads::Threads ${CMAKE_DL_LIBS})

file(RELATIVE_PATH bin_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR})
set_source_files_properties(watcher_spawn.cpp PROPERTIES
  COMPILE_DEFINITIONS INSTALLED_BIN_FROM_LIB="${bin_from_lib}")
