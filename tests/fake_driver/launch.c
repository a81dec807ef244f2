// Modules and launches. An image is only checked to suit the device: kernels run by name.
#include <elf.h>
#include <stdlib.h>

#include "kernels.h"

typedef struct {
    const char *name;
    void (*run_block)(launch *self, uint32_t block_index);
} kernel_model;

#define LIST_KERNEL(name) {#name, name},
static const kernel_model models[] = {GB_KERNELS(LIST_KERNEL)};

struct CUfunc_st {
    const kernel_model *model;
    CUcontext context;
};

struct CUmod_st {
    struct CUfunc_st functions[GB_COUNT_OF(models)];
};

typedef struct {
    work base;
    const kernel_model *model;
    launch kernel;
} launch_work;

static CUresult check_cubin(const Elf64_Ehdr *header) {
    // Version 8 of NVIDIA's ELF ABI moved the architecture up a byte.
    const int shift = header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0;
    const int architecture = (int)(header->e_flags >> shift & 0xff);
    const bool suits =
        architecture / 10 == settings.architecture / 10 && architecture <= settings.architecture;
    return suits ? CUDA_SUCCESS : CUDA_ERROR_NO_BINARY_FOR_GPU;
}

static CUresult check_ptx(const char *text) {
    const char *directive = strstr(text, ".version ");
    REQUIRE_OR(CUDA_ERROR_INVALID_IMAGE, directive != nullptr);
    char *dot = nullptr;
    const long major = strtol(directive + strlen(".version "), &dot, 10);
    const long minor = strtol(dot + 1, nullptr, 10);
    // PTX 8.1 came with CUDA 12.1, and 9.0 with 13.0.
    const long first_driver = (major + 4) * 1000 + minor * 10;
    return first_driver <= settings.version ? CUDA_SUCCESS : CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
}

CUresult fake_cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER();
    REQUIRE_CONTEXT();
    TRY(strncmp(image, ELFMAG, SELFMAG) == 0 ? check_cubin(image) : check_ptx(image));
    *module = zeroed(sizeof **module);
    for (int i = 0; i < GB_COUNT_OF(models); i++) {
        (*module)->functions[i] = (struct CUfunc_st){&models[i], current_context()};
    }
    return CUDA_SUCCESS;
}

CUresult fake_cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER();
    REQUIRE_CONTEXT();
    REQUIRE_OR(CUDA_ERROR_INVALID_HANDLE, module != nullptr);
    for (int i = 0; i < GB_COUNT_OF(models); i++) {
        if (strcmp(models[i].name, name) == 0) {
            *function = &module->functions[i];
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

static size_t argument_size(const kernel_model *model) {
    if (model->run_block == gb_copy_batch) {
        return sizeof(gb_batch_args);
    }
    if (model->run_block == gb_copy_bundle) {
        return sizeof(gb_bundle_args);
    }
    const bool tiled = model->run_block == gb_copy_tiles || model->run_block == gb_convert_tiles;
    return tiled ? sizeof(gb_tile_args) : sizeof(gb_strided_args);
}

// Blocks run in no promised order. Last to first exposes code that expects the obvious one.
static void run_launch(work *self, CUcontext context) {
    launch_work *item = (launch_work *)self;
    launch *kernel = &item->kernel;
    kernel->dst = (operand){.user = kernel->name, .context = context, .writes = true};
    kernel->src = (operand){.user = kernel->name, .context = context};
    for (uint32_t block_index = kernel->blocks; block_index-- > 0;) {
        item->model->run_block(kernel, block_index);
    }
}

CUresult fake_cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                             unsigned block_x, unsigned block_y, unsigned block_z,
                             unsigned shared_bytes, CUstream stream, void **parameters,
                             void **extra) {
    ENTER();
    TRY(check_stream(stream));
    REQUIRE_OR(CUDA_ERROR_INVALID_HANDLE, function && function->context == current_context());
    REQUIRE(grid_x >= 1 && grid_x <= INT32_MAX && grid_y == 1 && grid_z == 1);
    REQUIRE(block_x == GB_BLOCK_THREADS && block_y == 1 && block_z == 1);
    REQUIRE(shared_bytes <= MAX_SHARED_BYTES);
    REQUIRE(parameters && !extra);
    launch_work *item = zeroed(sizeof *item);
    item->base.run = run_launch;
    item->model = function->model;
    item->kernel.name = function->model->name;
    item->kernel.blocks = grid_x;
    item->kernel.shared_bytes = shared_bytes;
    memcpy(&item->kernel.args, parameters[0], argument_size(function->model));
    enqueue(stream, &item->base);
    return CUDA_SUCCESS;
}
