# Defines nvidia_headers: the real nccl.h, cuda.h and runtime headers. No NVIDIA library is linked.

# pip has installed the packages that pyproject.toml names. A search would first find PyTorch's,
# which may be older, and lack some headers.
function(find_in_pip_package variable package directory)
  execute_process(COMMAND ${Python_EXECUTABLE} -c
    "from importlib.metadata import distribution as d; print(d('${package}').locate_file(''))"
    OUTPUT_VARIABLE root OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} ${root}/${directory} PARENT_SCOPE)
endfunction()
if(SKBUILD AND NOT CUDA_INCLUDE_DIR)
  find_in_pip_package(CUDA_INCLUDE_DIR nvidia-cuda-crt nvidia/cu13/include)
endif()
if(SKBUILD AND NOT NCCL_INCLUDE_DIR)
  find_in_pip_package(NCCL_INCLUDE_DIR nvidia-nccl-cu13 nvidia/nccl/include)
endif()

set(cuda_roots ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda)
find_path(CUDA_INCLUDE_DIR cuda.h HINTS ${cuda_roots} PATH_SUFFIXES include)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS $ENV{NCCL_HOME} ${cuda_roots} PATH_SUFFIXES include)
if(NOT CUDA_INCLUDE_DIR OR NOT NCCL_INCLUDE_DIR)
  message(FATAL_ERROR "cuda.h or nccl.h was not found. Pass -DCUDA_INCLUDE_DIR=... and "
                      "-DNCCL_INCLUDE_DIR=..., or run tools/dev build, which downloads them.")
endif()

add_library(nvidia_headers INTERFACE)
target_include_directories(nvidia_headers SYSTEM INTERFACE ${NCCL_INCLUDE_DIR} ${CUDA_INCLUDE_DIR})
# CUDA 13 moved headers that cuda_fp16.h includes.
if(EXISTS "${CUDA_INCLUDE_DIR}/cccl")
  target_include_directories(nvidia_headers SYSTEM INTERFACE ${CUDA_INCLUDE_DIR}/cccl)
endif()
