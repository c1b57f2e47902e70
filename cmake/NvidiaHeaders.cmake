# Defines nvidia_headers: the real nccl.h, cuda.h and runtime headers. No NVIDIA library is linked.

set(cuda_roots ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda)
# The first suffix is where NVIDIA's PyPI packages have them, below a prefix that pip's build names.
find_path(CUDA_INCLUDE_DIR cuda.h HINTS ${cuda_roots} PATH_SUFFIXES nvidia/cu13/include include)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS $ENV{NCCL_HOME} ${cuda_roots}
  PATH_SUFFIXES nvidia/nccl/include include)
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
