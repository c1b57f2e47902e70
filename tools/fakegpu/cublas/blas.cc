// The part of cuBLAS that PyTorch links against. Like kernels, the routines compute nothing.
#include "common/alias.h"

extern "C" {

int Succeed() {
  return 0;
}

int cublasCreate_v2(void** handle) {
  static char context;
  *handle = &context;
  return 0;
}

int cublasGetMathMode(void* /*handle*/, int* mode) {
  *mode = 0;
  return 0;
}

int cublasGetPointerMode_v2(void* /*handle*/, int* mode) {
  *mode = 0;
  return 0;
}

}  // extern "C"

#define ROUTINE(name) EXPORT_AS(cublas##name, Succeed)
#define REAL(name) ROUTINE(S##name) ROUTINE(D##name)
#define COMPLEX(name) ROUTINE(C##name) ROUTINE(Z##name)
#define EVERY_TYPE(name) REAL(name) COMPLEX(name)

ROUTINE(Destroy_v2)
ROUTINE(SetMathMode)
ROUTINE(SetPointerMode_v2)
ROUTINE(SetStream_v2)
ROUTINE(SetWorkspace_v2)
ROUTINE(DotEx)
ROUTINE(GemmEx)
ROUTINE(GemmStridedBatchedEx)
ROUTINE(SgemmEx)
REAL(dot_v2)
COMPLEX(dotc_v2)
COMPLEX(dotu_v2)
EVERY_TYPE(gelsBatched)
EVERY_TYPE(gemm_v2)
EVERY_TYPE(gemmStridedBatched)
EVERY_TYPE(gemv_v2)
EVERY_TYPE(geqrfBatched)
EVERY_TYPE(getrfBatched)
EVERY_TYPE(getrsBatched)
EVERY_TYPE(trsm_v2)
EVERY_TYPE(trsmBatched)
