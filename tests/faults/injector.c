// Makes the host fail gpubuf's extension, and nothing else in the process.
//
// It rewrites the extension's table of imported functions, so it needs no hook in the product, sees
// exactly the extension's own calls, and leaves the real allocator, or a sanitizer's, in place.
#undef Py_LIMITED_API // which hides Python's allocators
#include <Python.h>

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#define EXPORT [[gnu::visibility("default")]]

typedef enum { NOTHING, HOST_MEMORY, THREADS, PYTHON_MEMORY } resource;

static _Atomic resource failing;
static atomic_bool fails_persistently;
static _Atomic int64_t calls_to_pass, failures;
static _Atomic int64_t live_blocks, mapped_bytes;
static char file_root[PATH_MAX];
static uintptr_t extension_start, extension_end;

static bool fails(resource wanted) {
    if (failing != wanted) {
        return false;
    }
    const int64_t left = calls_to_pass--;
    const bool fail = left == 0 || (left < 0 && fails_persistently);
    if (fail) {
        failures++;
        errno = ENOMEM;
    }
    return fail;
}

// The C library

static void *counted(void *block) {
    live_blocks += block != nullptr;
    return block;
}

static void *faulty_malloc(size_t size) {
    return fails(HOST_MEMORY) ? nullptr : counted(malloc(size));
}

static void *faulty_calloc(size_t count, size_t size) {
    return fails(HOST_MEMORY) ? nullptr : counted(calloc(count, size));
}

static void *faulty_aligned_alloc(size_t alignment, size_t size) {
    return fails(HOST_MEMORY) ? nullptr : counted(aligned_alloc(alignment, size));
}

static char *faulty_strdup(const char *text) {
    return fails(HOST_MEMORY) ? nullptr : counted(strdup(text));
}

static void *faulty_reallocarray(void *block, size_t count, size_t size) {
    if (!block) {
        return fails(HOST_MEMORY) ? nullptr : counted(reallocarray(nullptr, count, size));
    }
    return fails(HOST_MEMORY) ? nullptr : reallocarray(block, count, size);
}

static void *faulty_realloc(void *block, size_t size) {
    return faulty_reallocarray(block, 1, size);
}

static void faulty_free(void *block) {
    live_blocks -= block != nullptr;
    free(block);
}

static int64_t in_whole_pages(size_t size) {
    return (int64_t)(size + -size % getpagesize());
}

static void *faulty_mmap(void *at, size_t size, int protection, int flags, int file, off_t offset) {
    void *pages = fails(HOST_MEMORY) ? MAP_FAILED : mmap(at, size, protection, flags, file, offset);
    mapped_bytes += pages == MAP_FAILED || flags & MAP_FIXED ? 0 : in_whole_pages(size);
    return pages;
}

static int faulty_munmap(void *pages, size_t size) {
    mapped_bytes -= in_whole_pages(size);
    return munmap(pages, size);
}

static int faulty_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                                 void *(*run)(void *), void *argument) {
    return fails(THREADS) ? EAGAIN : pthread_create(thread, attributes, run, argument);
}

static FILE *faulty_fopen(const char *path, const char *mode) {
    char rooted[2 * PATH_MAX];
    (void)snprintf(rooted, sizeof rooted, "%s%s", file_root, path);
    return fopen(rooted, mode);
}

static void *replacement_for(const char *name) {
#define REPLACE(function)                    \
    {                                        \
        #function, (void *)faulty_##function \
    }
    static const struct {
        const char *name;
        void *function;
    } replacements[] = {
        REPLACE(malloc),  REPLACE(calloc),       REPLACE(aligned_alloc),  REPLACE(strdup),
        REPLACE(realloc), REPLACE(reallocarray), REPLACE(free),           REPLACE(mmap),
        REPLACE(munmap),  REPLACE(fopen),        REPLACE(pthread_create),
    };
    for (size_t i = 0; i < sizeof replacements / sizeof *replacements; i++) {
        if (strcmp(replacements[i].name, name) == 0) {
            return replacements[i].function;
        }
    }
    return nullptr;
}

// Python's objects

// Directly, or through a few functions of Python's or NumPy's.
static bool is_called_by_extension(void) {
    enum { DEPTH = 8 };
    void *frames[DEPTH];
    for (int i = backtrace(frames, DEPTH) - 1; i >= 0; i--) {
        if ((uintptr_t)frames[i] >= extension_start && (uintptr_t)frames[i] < extension_end) {
            return true;
        }
    }
    return false;
}

static bool python_fails(void) {
    return failing == PYTHON_MEMORY && is_called_by_extension() && fails(PYTHON_MEMORY);
}

static void *python_malloc(void *context, size_t size) {
    const PyMemAllocatorEx *real = context;
    return python_fails() ? nullptr : real->malloc(real->ctx, size);
}

static void *python_calloc(void *context, size_t count, size_t size) {
    const PyMemAllocatorEx *real = context;
    return python_fails() ? nullptr : real->calloc(real->ctx, count, size);
}

static void *python_realloc(void *context, void *block, size_t size) {
    const PyMemAllocatorEx *real = context;
    return python_fails() ? nullptr : real->realloc(real->ctx, block, size);
}

static void python_free(void *context, void *block) {
    const PyMemAllocatorEx *real = context;
    real->free(real->ctx, block);
}

static void wrap_allocator(PyMemAllocatorDomain domain, PyMemAllocatorEx *out_real) {
    PyMem_GetAllocator(domain, out_real);
    PyMem_SetAllocator(domain, &(PyMemAllocatorEx){out_real, python_malloc, python_calloc,
                                                   python_realloc, python_free});
}

// Attaching

static uintptr_t dynamic_entry(const struct link_map *library, int tag) {
    const ElfW(Dyn) *entry = library->l_ld;
    while (entry->d_tag != tag && entry->d_tag != DT_NULL) {
        entry++;
    }
    return entry->d_un.d_val;
}

static void redirect_imports(const struct link_map *library, int table_tag, int size_tag) {
    const ElfW(Sym) *symbols = (void *)dynamic_entry(library, DT_SYMTAB);
    const char *names = (void *)dynamic_entry(library, DT_STRTAB);
    const ElfW(Rela) *imports = (void *)dynamic_entry(library, table_tag);
    for (size_t i = 0; i < dynamic_entry(library, size_tag) / sizeof *imports; i++) {
        void *function = replacement_for(names + symbols[ELF64_R_SYM(imports[i].r_info)].st_name);
        const uintptr_t slot = library->l_addr + imports[i].r_offset;
        if (function) {
            mprotect((void *)(slot - slot % getpagesize()), 1, PROT_READ | PROT_WRITE);
            *(void **)slot = function;
        }
    }
}

// Called once, with the GIL, on a handle from dlopen.
EXPORT void injector_attach(const struct link_map *extension) {
    static PyMemAllocatorEx real_memory;
    static PyMemAllocatorEx real_objects;
    extension_start = extension->l_addr;
    extension_end = (uintptr_t)extension->l_ld; // the code comes before it
    redirect_imports(extension, DT_JMPREL, DT_PLTRELSZ);
    redirect_imports(extension, DT_RELA, DT_RELASZ);
    wrap_allocator(PYMEM_DOMAIN_MEM, &real_memory);
    wrap_allocator(PYMEM_DOMAIN_OBJ, &real_objects);
}

EXPORT void injector_fail(resource wanted, int64_t nth, bool persistent) {
    calls_to_pass = nth - 1;
    fails_persistently = persistent;
    failures = 0;
    failing = wanted;
}

EXPORT void injector_stop_failing(void) {
    failing = NOTHING;
}

EXPORT int64_t injector_failures(void) {
    return failures;
}

EXPORT int64_t injector_live_blocks(void) {
    return live_blocks;
}

EXPORT int64_t injector_mapped_bytes(void) {
    return mapped_bytes;
}

EXPORT void injector_set_file_root(const char *folder) {
    (void)snprintf(file_root, sizeof file_root, "%s", folder);
}
