#include "core/region.h"

#include "common/files.h"
#include "core/threads.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

// A region's first page. Its data follows.
typedef struct {
    gb_region_name name; // wiped when the region ends
    _Atomic int64_t in_flight;
    gb_region_note note;
} header;

struct gb_region {
    gb_region_name name;
    // nullptr in a child that it was kept from. Without a hold, the addresses are only reserved.
    header *pages;
    int64_t holds;
    bool awaits_destroy; // it came from gb_region_create, here or before a fork
    bool only_reserved;
    bool ours, kept_from_children;
    atomic_bool ended;
    LIST_ENTRY(gb_region) link;
};

static LIST_HEAD(, gb_region) regions;
static gb_region_name our_file; // named as a region that spans it; all zeros until it is needed
static int64_t our_regions;

static void disown_regions(void) {
    for (gb_region *region = LIST_FIRST(&regions); region; region = LIST_NEXT(region, link)) {
        region->ours = false;
        region->pages = region->kept_from_children ? nullptr : region->pages;
    }
    if (our_file.process != 0) {
        close(our_file.descriptor);
    }
    our_file = (gb_region_name){};
    our_regions = 0;
}

// The lock guards all above and each region. Holding it also keeps a fork from copying a locked
// descriptor.
GB_LOCK_KEPT_ACROSS_FORK(regions, disown_regions())

// Files and locks

static gb_status system_failure(const char *call) {
    return GB_FAIL(errno == ENOMEM ? GB_OUT_OF_MEMORY : GB_DEVICE_FAILED,
                   "cannot share memory: %s failed: %m", call);
}

// Makes a system call that returns -1 when it fails.
#define SYSTEM(call, ...) (call(__VA_ARGS__) == -1 ? system_failure(#call) : GB_OK)

static void close_descriptor(const int *descriptor) {
    if (*descriptor >= 0) {
        close(*descriptor);
    }
}

static void read_boot_id(gb_region_name *out) {
    gb_read_text("/proc/sys/kernel/random/boot_id", out->boot_id, sizeof out->boot_id);
}

static gb_status create_our_file(void) {
    const int descriptor = memfd_create("gpubuf", MFD_CLOEXEC);
    struct stat file;
    const gb_status status =
        descriptor < 0 ? system_failure("memfd_create") : SYSTEM(fstat, descriptor, &file);
    if (status != GB_OK) {
        close_descriptor(&descriptor);
        return status;
    }
    our_file = (gb_region_name){.process = getpid(),
                                .descriptor = descriptor,
                                .file_system = file.st_dev,
                                .inode = file.st_ino};
    read_boot_id(&our_file);
    return GB_OK;
}

typedef struct {
    char text[48];
} file_path;

static file_path path_of(const gb_region_name *name) {
    file_path path;
    (void)snprintf(path.text, sizeof path.text, "/proc/%d/fd/%d", name->process, name->descriptor);
    return path;
}

// The process id may be another's by now, and merely to open one of its files could have effects.
static gb_status find_creator(const gb_region_name *name) {
    struct stat file;
    const bool exists = stat(path_of(name).text, &file) == 0;
    if (exists && file.st_dev == name->file_system && file.st_ino == name->inode) {
        return GB_OK;
    }
    const bool forbidden = !exists && errno == EACCES; // as a process that is not yet reaped is
    gb_region_name here = {};
    read_boot_id(&here);
    if (memcmp(here.boot_id, name->boot_id, sizeof here.boot_id) != 0) {
        return GB_FAIL(GB_BAD_VALUE, "the memory was shared on another host, or before a restart");
    }
    return GB_FAIL(GB_BAD_VALUE, "process %d, which shared the memory, has ended or %s",
                   name->process, forbidden ? "is another user's" : "is in another container");
}

static struct flock lock_on(const gb_region_name *name, short type) {
    return (struct flock){
        .l_type = type, .l_whence = SEEK_SET, .l_start = name->offset, .l_len = 1};
}

// Opens the file anew, since a lock belongs to what `open` returned.
static gb_status open_locked(const gb_region_name *name, int *out_descriptor) {
    *out_descriptor = open(path_of(name).text, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (*out_descriptor < 0) {
        return system_failure("open");
    }
    // The only other kind of lock is that of end_if_vacant, which is brief.
    const struct flock reading = lock_on(name, F_RDLCK);
    while (fcntl(*out_descriptor, F_OFD_SETLKW, &reading) == -1) {
        GB_TRY(errno == EINTR ? GB_OK : system_failure("fcntl"));
    }
    return GB_OK;
}

// False once the region has ended.
static bool read_header(int descriptor, const gb_region_name *name, header *out) {
    return pread(descriptor, out, sizeof *out, name->offset) == sizeof *out &&
           memcmp(&out->name, name, sizeof *name) == 0;
}

static bool is_in_flight(int descriptor, const gb_region_name *name) {
    header found;
    return read_header(descriptor, name, &found) && found.in_flight > 0;
}

// A receiver locks before it counts the name as received, so in this order one of the two is seen.
static bool is_kept_by_others(int descriptor, const gb_region_name *name) {
    header found;
    struct flock rival = lock_on(name, F_WRLCK);
    return read_header(descriptor, name, &found) &&
           (found.in_flight > 0 ||
            (fcntl(descriptor, F_OFD_GETLK, &rival) == 0 && rival.l_type != F_UNLCK));
}

// Mappings

static void apply_inheritance(const gb_region *region) {
    if (region->kept_from_children) {
        madvise(region->pages, region->name.size, MADV_DONTFORK);
    }
}

// The mapping keeps the descriptor's lock after that is closed.
static gb_status map(gb_region *region, int descriptor) {
    void *pages =
        mmap(region->pages, region->name.size, PROT_READ | PROT_WRITE,
             MAP_SHARED | (region->pages ? MAP_FIXED : 0), descriptor, region->name.offset);
    if (pages == MAP_FAILED) {
        return system_failure("mmap");
    }
    region->pages = pages;
    region->only_reserved = false;
    apply_inheritance(region);
    return GB_OK;
}

// Drops the lock, but not the addresses: the creator's block is still known by them. If this fails
// the region stays held, until the next attempt to end it.
static void leave_reserved(gb_region *region) {
    if (region->pages && !region->only_reserved &&
        mmap(region->pages, region->name.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
             -1, 0) != MAP_FAILED) {
        region->only_reserved = true;
        apply_inheritance(region);
    }
}

static gb_status enlist(gb_region draft, int descriptor, gb_region **out) {
    gb_region *region = malloc(sizeof *region);
    if (!region) {
        return GB_FAIL_NO_HOST_MEMORY();
    }
    *region = draft;
    const gb_status status = map(region, descriptor);
    if (status != GB_OK) {
        free(region);
        return status;
    }
    LIST_INSERT_HEAD(&regions, region, link);
    *out = region;
    return GB_OK;
}

static void forget(gb_region *region) {
    if (region->pages) {
        munmap(region->pages, region->name.size);
    }
    LIST_REMOVE(region, link);
    free(region);
}

// The creator's side

static gb_status create(int64_t data_bytes, gb_region **out) {
    GB_TRY(our_file.process != 0 ? GB_OK : create_our_file());
    gb_region_name name = our_file;
    name.offset = our_file.size;
    name.size = getpagesize() + gb_round_up(data_bytes, getpagesize());
    GB_TRY(SYSTEM(getrandom, name.token, sizeof name.token, 0));
    GB_TRY(SYSTEM(ftruncate, name.descriptor, name.offset + name.size));
    GB_SCOPED(close_descriptor) int descriptor = -1;
    GB_TRY(open_locked(&name, &descriptor));
    GB_TRY(enlist((gb_region){.name = name, .holds = 1, .awaits_destroy = true, .ours = true},
                  descriptor, out));
    (*out)->pages->name = name;
    our_file.size += name.size;
    our_regions++;
    return GB_OK;
}

gb_status gb_region_create(int64_t data_bytes, gb_region **out) {
    lock_regions();
    const gb_status status = create(data_bytes, out);
    unlock_regions();
    return status;
}

// Under the write lock nobody holds the region, so nobody can send its name either.
static bool end_if_vacant(const gb_region_name *name) {
    static const gb_region_name wiped;
    const int file = name->descriptor;
    const struct flock writing = lock_on(name, F_WRLCK);
    const struct flock unlocking = lock_on(name, F_UNLCK);
    if (fcntl(file, F_OFD_SETLK, &writing) == -1) {
        return false;
    }
    const bool ended = !is_in_flight(file, name) &&
                       pwrite(file, &wiped, sizeof wiped, name->offset) == sizeof wiped;
    fcntl(file, F_OFD_SETLK, &unlocking);
    return ended;
}

bool gb_region_try_to_end(gb_region *region) {
    lock_regions();
    if (region->holds == 0) {
        leave_reserved(region);
    }
    // To a forked child, only its own holds matter: the region is the parent's to end.
    region->ended = region->holds == 0 && (!region->ours || end_if_vacant(&region->name));
    unlock_regions();
    return region->ended;
}

bool gb_region_has_ended(const gb_region *region) {
    return region->ended;
}

// The file is sparse: it only grows, and starts again whenever it has no region.
static void give_pages_back(const gb_region_name *name) {
    if (--our_regions == 0 && ftruncate(name->descriptor, 0) == 0) {
        our_file.size = 0;
    } else {
        fallocate(name->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, name->offset,
                  name->size);
    }
}

void gb_region_destroy(gb_region *region) {
    lock_regions();
    if (region->ours) {
        give_pages_back(&region->name);
    }
    forget(region);
    unlock_regions();
}

// Either side

static gb_region *find_known(const gb_region_name *name) {
    for (gb_region *region = LIST_FIRST(&regions); region; region = LIST_NEXT(region, link)) {
        if (memcmp(&region->name, name, sizeof *name) == 0 && region->pages && !region->ended) {
            return region;
        }
    }
    return nullptr;
}

static gb_status hold(const gb_region_name *name, gb_region **out) {
    GB_TRY(find_creator(name));
    gb_region *region = find_known(name);
    if (!region || region->holds == 0) {
        GB_SCOPED(close_descriptor) int descriptor = -1;
        GB_TRY(open_locked(name, &descriptor));
        if (!is_kept_by_others(descriptor, name)) {
            return GB_FAIL(GB_BAD_VALUE, "the memory that process %d shared has been released",
                           name->process);
        }
        GB_TRY(region ? map(region, descriptor)
                      : enlist((gb_region){.name = *name}, descriptor, &region));
    }
    region->holds++;
    *out = region;
    return GB_OK;
}

gb_status gb_region_hold(const gb_region_name *name, gb_region **out) {
    lock_regions();
    const gb_status status = hold(name, out);
    unlock_regions();
    return status;
}

void gb_region_let_go(gb_region **variable) {
    gb_region *region = *variable;
    *variable = nullptr;
    if (!region) {
        return;
    }
    lock_regions();
    region->holds--;
    if (region->holds == 0 && region->awaits_destroy) {
        leave_reserved(region);
    } else if (region->holds == 0) {
        forget(region);
    }
    unlock_regions();
}

const gb_region_name *gb_region_name_of(const gb_region *region) {
    return &region->name;
}

gb_region_note *gb_region_note_of(const gb_region *region) {
    return &region->pages->note;
}

uintptr_t gb_region_data(const gb_region *region) {
    return (uintptr_t)region->pages + getpagesize();
}

bool gb_region_is_ours(const gb_region *region) {
    return region->ours;
}

void gb_region_send(gb_region *region) {
    region->pages->in_flight++;
}

void gb_region_receive(gb_region *region) {
    _Atomic int64_t *in_flight = &region->pages->in_flight;
    int64_t count = *in_flight;
    while (count > 0 && !atomic_compare_exchange_weak(in_flight, &count, count - 1)) {
    }
}

void gb_region_keep_from_children(gb_region *region) {
    lock_regions();
    region->kept_from_children = true;
    apply_inheritance(region);
    unlock_regions();
}
