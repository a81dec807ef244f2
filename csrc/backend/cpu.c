// The cpu backend: ordinary memory, and nothing to wait for.
#include "backend/backend.h"

#include "common/files.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

// Huge pages make the first touch, page-locking and release many times cheaper.
static void *map_huge_pages(int64_t size) {
    const int64_t length = gb_round_up(size, getpagesize());
    char *mapping = mmap(nullptr, length + GB_HUGE_PAGE, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) {
        return nullptr;
    }
    const int64_t lead = (int64_t)(-(uintptr_t)mapping % GB_HUGE_PAGE);
    if (lead > 0) {
        munmap(mapping, lead);
    }
    munmap(mapping + lead + length, GB_HUGE_PAGE - lead);
    madvise(mapping + lead, length, MADV_HUGEPAGE);
    return mapping + lead;
}

static gb_status allocate(const gb_device *, gb_heap, int64_t size, uintptr_t *out_start) {
    void *start = size >= GB_HUGE_PAGE
                      ? map_huge_pages(size)
                      : aligned_alloc(GB_BLOCK_ALIGNMENT, gb_round_up(size, GB_BLOCK_ALIGNMENT));
    *out_start = (uintptr_t)start;
    return start ? GB_OK : GB_FAIL_NO_HOST_MEMORY();
}

static gb_status release(const gb_device *, gb_heap, gb_range block) {
    if (block.size >= GB_HUGE_PAGE) {
        munmap((void *)block.start, block.size);
    } else {
        free((void *)block.start);
    }
    return GB_OK;
}

static gb_status do_nothing(const gb_device *) {
    return GB_OK;
}

static gb_status free_bytes(const gb_device *device, int64_t *out_bytes) {
    // Unlike the count of free pages, this includes the file cache that the system would give up.
    static const char label[] = "MemAvailable:";
    char text[256];
    gb_read_text("/proc/meminfo", text, sizeof text);
    const char *line = strstr(text, label);
    *out_bytes = line ? strtoll(line + strlen(label), nullptr, 10) * GB_KIB : device->memory_bytes;
    return GB_OK;
}

static gb_status idle_bytes(const gb_device *, int64_t *out_bytes) {
    *out_bytes = 0;
    return GB_OK;
}

static gb_status prefetch(const gb_device *, gb_range, const gb_device *) {
    return GB_OK;
}

static gb_status advise(const gb_device *, gb_range, gb_advice, const gb_device *, bool) {
    return GB_OK;
}

static const gb_backend backend = {
    .allocate = allocate,
    .release = release,
    .trim = do_nothing,
    .settle = do_nothing,
    .wait = do_nothing,
    .free_bytes = free_bytes,
    .idle_bytes = idle_bytes,
    .prefetch = prefetch,
    .advise = advise,
};

static gb_device cpu = {
    .backend = &backend,
    .index = GB_MAX_GPUS,
    .id = "cpu",
    .name = "host",
    .maps_host = true,
    .has_managed = true,
    .concurrent_managed = true,
};

static void measure_memory(void) {
    cpu.memory_bytes = sysconf(_SC_PHYS_PAGES) * getpagesize();
}

const gb_device *gb_cpu(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, measure_memory);
    return &cpu;
}
