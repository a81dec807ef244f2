// The compiled kernels. The build generates their definition.
#pragma once

typedef struct {
    int architecture; // 90 for the sm_90 cubin; 0 for the PTX, which ends the table
    const unsigned char *bytes;
} gb_kernel_image;

extern const gb_kernel_image gb_kernel_images[];
