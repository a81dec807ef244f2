// What NVRTC predefines, so that clang-tidy can read the kernels without a CUDA toolkit.
#pragma once

#define __CUDACC_RTC__

#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))

// The kernels are compiled with -default-device.
#pragma clang force_cuda_host_device begin

struct uint3 {
    unsigned x, y, z;
};
extern const __device__ uint3 threadIdx, blockIdx, blockDim, gridDim;

int min(int, int);
unsigned min(unsigned, unsigned);
int max(int, int);
void *memcpy(void *, const void *, unsigned long);
unsigned __umulhi(unsigned, unsigned);
unsigned long __cvta_generic_to_shared(const void *);
void *__cvta_shared_to_generic(unsigned long);
void *__cvta_global_to_generic(unsigned long);
