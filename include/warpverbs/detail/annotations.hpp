// Marks for code that is compiled for both the CPU and the GPU.
#pragma once

#ifdef __CUDACC__
#define WV_HOST_DEVICE __host__ __device__
#else
#define WV_HOST_DEVICE
#endif

#define WV_RARELY(condition) (__builtin_expect(static_cast<long>(condition), 0) != 0)

#ifdef __CUDA_ARCH__
#define WV_UNROLL _Pragma("unroll")
#define WV_NO_UNROLL _Pragma("unroll 1")
#define WV_INLINE __forceinline__
#define WV_OUT_OF_LINE __noinline__ static
#else
#ifdef __CUDACC__
#define WV_UNROLL
#else
#define WV_UNROLL _Pragma("GCC unroll 16")
#endif
#define WV_NO_UNROLL
#define WV_INLINE inline
#define WV_OUT_OF_LINE inline
#endif
