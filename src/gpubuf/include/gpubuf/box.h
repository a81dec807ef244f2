/* Indexes a gpubuf Buffer from a kernel or from the host. Compiles as C99, as C++11, under nvcc and
 * under NVRTC, and needs no other header.
 *
 *     extern "C" __global__ void halve(gpubuf_box image) {
 *         const gpubuf_index here = gpubuf_thread_index(image);
 *         if (gpubuf_contains(image, here)) {
 *             GPUBUF_ITEM(float, image, here) /= 2;
 *         }
 *     }
 */
#ifndef GPUBUF_BOX_H
#define GPUBUF_BOX_H

#ifdef __CUDACC__
#define GPUBUF_INLINE static __host__ __device__ __forceinline__
#else
#define GPUBUF_INLINE static inline
#endif

#define GPUBUF_BOX_AXES 8

/* Buffer.box. Strides are in bytes. The axes past `ndim` have length 1 and stride 0. */
typedef struct gpubuf_box {
    char *ptr;
    long long ndim;
    long long shape[GPUBUF_BOX_AXES];
    long long strides[GPUBUF_BOX_AXES];
} gpubuf_box;

/* ---- Items ---- */

/* A position in a box, in NumPy's order. Negative numbers lie outside: they do not wrap around. */
typedef struct gpubuf_index {
    long long axis[GPUBUF_BOX_AXES];
} gpubuf_index;

/* The index of one to eight integers, with 0 on the remaining axes. */
#define GPUBUF_INDEX(...) GPUBUF_FIRST_EIGHT_(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0)
#define GPUBUF_FIRST_EIGHT_(a, b, c, d, e, f, g, h, ...) gpubuf_index_(a, b, c, d, e, f, g, h)

GPUBUF_INLINE gpubuf_index gpubuf_index_(long long a, long long b, long long c, long long d,
                                         long long e, long long f, long long g, long long h) {
    const gpubuf_index index = {{a, b, c, d, e, f, g, h}};
    return index;
}

/* These loops run over every axis rather than `ndim`: a fixed count unrolls, which keeps the index
 * in registers and lets its constant zeros drop out. */

GPUBUF_INLINE int gpubuf_contains(gpubuf_box box, gpubuf_index index) {
    int inside = 1;
    for (int axis = 0; axis < GPUBUF_BOX_AXES; axis++) {
        inside &= index.axis[axis] >= 0 && index.axis[axis] < box.shape[axis];
    }
    return inside;
}

/* Checks no bounds, so the box of a view also reaches the cells around it. */
GPUBUF_INLINE void *gpubuf_address(gpubuf_box box, gpubuf_index index) {
    long long offset = 0;
    for (int axis = 0; axis < GPUBUF_BOX_AXES; axis++) {
        offset += index.axis[axis] * box.strides[axis];
    }
    return box.ptr + offset;
}

/* The item at an index, to read or to assign. */
#define GPUBUF_ITEM(type, box, index) (*(type *)gpubuf_address(box, index))

/* ---- Grids ---- */

typedef struct gpubuf_xyz {
    unsigned x, y, z;
} gpubuf_xyz;

/* A thread's place in a launch: CUDA's blockIdx, blockDim and threadIdx. */
typedef struct gpubuf_thread {
    gpubuf_xyz block, block_size, within_block;
} gpubuf_thread;

/* The item of a thread in the grid that grid_for gives for the box's first three axes. */
GPUBUF_INLINE gpubuf_index gpubuf_index_of(gpubuf_box box, gpubuf_thread thread) {
    const long long x = (long long)thread.block.x * thread.block_size.x + thread.within_block.x;
    const long long y = (long long)thread.block.y * thread.block_size.y + thread.within_block.y;
    const long long z = (long long)thread.block.z * thread.block_size.z + thread.within_block.z;
    /* A direction that the box lacks goes to an axis of length 1, so extra threads lie outside. */
    if (box.ndim < 2) {
        return GPUBUF_INDEX(x, y, z);
    }
    return box.ndim == 2 ? GPUBUF_INDEX(y, x, z) : GPUBUF_INDEX(z, y, x);
}

/* Where a thread of a grid made with fold=True would be in the plain grid. */
GPUBUF_INLINE gpubuf_thread gpubuf_unfold(gpubuf_box box, gpubuf_thread thread) {
    if (box.ndim >= 3 && box.shape[2] > 0) {
        const unsigned blocks_along_x = (unsigned)((box.shape[2] - 1) / thread.block_size.x + 1);
        thread.block.z = thread.block.x / blocks_along_x;
        thread.block.x %= blocks_along_x;
    }
    return thread;
}

#ifdef __CUDACC__

static __device__ __forceinline__ gpubuf_thread gpubuf_this_thread() {
    return {{blockIdx.x, blockIdx.y, blockIdx.z},
            {blockDim.x, blockDim.y, blockDim.z},
            {threadIdx.x, threadIdx.y, threadIdx.z}};
}

/* The calling thread's item. A grid is rounded up, so check it with gpubuf_contains. */
static __device__ __forceinline__ gpubuf_index gpubuf_thread_index(gpubuf_box box) {
    return gpubuf_index_of(box, gpubuf_this_thread());
}

/* The same, in a grid that was made for the box's shape with fold=True. */
static __device__ __forceinline__ gpubuf_index gpubuf_folded_thread_index(gpubuf_box box) {
    return gpubuf_index_of(box, gpubuf_unfold(box, gpubuf_this_thread()));
}

#endif

/* ---- Locks ---- */

/* The lock that guards an address, in the box of lock_table(). It holds 0 while it is free. */
GPUBUF_INLINE int *gpubuf_lock_for(gpubuf_box table, const void *address) {
    /* Fibonacci hashing, since a remainder would crowd a pitched column onto a few locks. */
    const unsigned long long hash = ((unsigned long long)address * 0x9E3779B97F4A7C15ULL) >> 32;
    return (int *)table.ptr + ((hash * (unsigned long long)table.shape[0]) >> 32);
}

#ifdef __CUDACC__

/* Calls `critical()` while no other thread of this GPU does so for `address`, and after all that
 * earlier holders wrote is visible. Addresses share locks, so `critical` must not take another, or
 * wait for other threads in any way. */
template <typename Critical>
static __device__ __forceinline__ void gpubuf_with_lock(gpubuf_box table, const void *address,
                                                        Critical critical) {
    int *const lock = gpubuf_lock_for(table, address);
    /* Before Volta, a lane that leaves a loop is parked until the rest of its warp does, so it must
     * not leave with the lock. The vote keeps the lanes in the loop together, and thereby stops the
     * compiler from moving the critical section behind it. */
    const unsigned lanes = __activemask();
    bool waiting = true;
    do {
        /* Looking first keeps the waiting threads' atomics out of the holder's way. */
        if (waiting && *(volatile int *)lock == 0 && atomicCAS(lock, 0, 1) == 0) {
            __threadfence(); /* acquire */
            critical();
            __threadfence(); /* release */
            atomicExch(lock, 0);
            waiting = false;
        }
    } while (__any_sync(lanes, waiting));
}

#endif

#endif
