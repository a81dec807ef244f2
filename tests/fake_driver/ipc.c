// Device memory that other processes open. To export a block moves its bytes into a memory file,
// on which each importer keeps a lock: one that a fork does not copy, and that a kill drops.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#include "memory.h"

typedef struct {
    pid_t process;
    int descriptor;
    ino_t inode;
    size_t size;
    int physical_device;
} handle_fields;

typedef union {
    CUipcMemHandle opaque;
    handle_fields fields;
} ipc_handle;

struct sharing {
    handle_fields origin;
    int descriptor; // in this process
    int opens;      // 0 in the exporter
    block *memory;
    LIST_ENTRY(sharing) link;
};

static LIST_HEAD(, sharing) imports;

static struct flock whole_file(short type) {
    return (struct flock){.l_type = type, .l_whence = SEEK_SET};
}

// A descriptor of the exporter's file, or -1 if that process has freed it or has ended.
static int open_origin(const handle_fields *origin, int flags) {
    char path[48];
    struct stat file;
    (void)snprintf(path, sizeof path, "/proc/%d/fd/%d", origin->process, origin->descriptor);
    return stat(path, &file) == 0 && file.st_ino == origin->inode ? open(path, flags | O_CLOEXEC)
                                                                  : -1;
}

static void map_file(block *memory, handle_fields origin, int descriptor) {
    if (mmap(memory->bytes - BLOCK_OFFSET, BLOCK_OFFSET + memory->size, PROT_READ | PROT_WRITE,
             MAP_SHARED | MAP_FIXED, descriptor, 0) == MAP_FAILED) {
        violation("cannot map a shared block: %m");
    }
    memory->sharing = zeroed(sizeof *memory->sharing);
    *memory->sharing = (sharing){.origin = origin, .descriptor = descriptor, .memory = memory};
}

static void move_into_file(block *memory) {
    const int descriptor = memfd_create("stand-in block", MFD_CLOEXEC);
    struct stat file;
    for (size_t done = 0; done < memory->size;) {
        const ssize_t written = pwrite(descriptor, memory->bytes + done, memory->size - done,
                                       (off_t)(BLOCK_OFFSET + done));
        if (written < 0) {
            violation("cannot export a block: %m");
        }
        done += written;
    }
    fstat(descriptor, &file);
    const int device = settings.physical_devices[memory->device];
    map_file(memory, (handle_fields){getpid(), descriptor, file.st_ino, memory->size, device},
             descriptor);
}

bool is_imported(const block *memory) {
    return memory->sharing && memory->sharing->opens > 0;
}

void check_exporter_lives(const char *user, const block *imported) {
    // To close any other sort of descriptor would drop this process's lock.
    const int path = open_origin(&imported->sharing->origin, O_PATH);
    if (path < 0) {
        violation("%s touches %#lx, whose exporter has ended", user, imported->device_address);
    }
    close(path);
}

void end_sharing(block *memory) {
    struct flock importer = whole_file(F_WRLCK);
    if (memory->sharing->origin.process == getpid() &&
        fcntl(memory->sharing->descriptor, F_GETLK, &importer) == 0 && importer.l_type != F_UNLCK) {
        violation("%#lx is freed while process %d has it open", memory->device_address,
                  importer.l_pid);
    }
    close(memory->sharing->descriptor);
    free(memory->sharing);
}

CUresult fake_cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
    ENTER();
    REQUIRE_CONTEXT();
    block *memory = find_block(address, 1);
    REQUIRE(memory && memory->kind == PLAIN && memory->device_address == address);
    REQUIRE(!is_imported(memory));
    REQUIRE_OR(CUDA_ERROR_INVALID_CONTEXT, memory->device == current_context()->device);
    if (!memory->sharing) {
        move_into_file(memory);
    }
    *handle = (ipc_handle){.fields = memory->sharing->origin}.opaque;
    return CUDA_SUCCESS;
}

static sharing *find_import(const handle_fields *origin) {
    sharing *import = LIST_FIRST(&imports);
    while (import && import->origin.inode != origin->inode) {
        import = LIST_NEXT(import, link);
    }
    return import;
}

static sharing *create_import(const handle_fields *origin) {
    const int descriptor = open_origin(origin, O_RDWR);
    const struct flock reading = whole_file(F_RDLCK);
    if (descriptor < 0 || fcntl(descriptor, F_SETLK, &reading) < 0) {
        return nullptr;
    }
    block *memory = create_block(PLAIN, current_context()->device, origin->size);
    if (!memory) {
        violation("no room to import %zu bytes", origin->size);
    }
    map_file(memory, *origin, descriptor);
    LIST_INSERT_HEAD(&imports, memory->sharing, link);
    return memory->sharing;
}

CUresult fake_cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
    ENTER();
    REQUIRE_CONTEXT();
    const handle_fields origin = (ipc_handle){.opaque = handle}.fields;
    REQUIRE(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    REQUIRE_OR(CUDA_ERROR_INVALID_CONTEXT, origin.process != getpid());
    if (origin.physical_device != settings.physical_devices[current_context()->device]) {
        violation("opening the memory of another GPU is not modelled");
    }
    sharing *import = find_import(&origin);
    import = import ? import : create_import(&origin);
    REQUIRE_OR(CUDA_ERROR_INVALID_HANDLE, import != nullptr);
    import->opens++;
    held_handles++;
    *address = import->memory->device_address;
    return CUDA_SUCCESS;
}

// Waits for nothing, since it does not promise to.
CUresult fake_cuIpcCloseMemHandle(CUdeviceptr address) {
    ENTER();
    REQUIRE_CONTEXT();
    block *memory = find_block(address, 1);
    REQUIRE(memory && is_imported(memory) && memory->device_address == address);
    REQUIRE_OR(CUDA_ERROR_INVALID_CONTEXT, memory->device == current_context()->device);
    held_handles--;
    if (--memory->sharing->opens == 0) {
        LIST_REMOVE(memory->sharing, link);
        destroy_block(memory);
    }
    return CUDA_SUCCESS;
}
