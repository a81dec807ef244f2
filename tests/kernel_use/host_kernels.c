// Runs box.h on the host, for test_box_header.py.
#include <gpubuf/box.h>

const long long box_bytes = sizeof(gpubuf_box);

void *address_of(const gpubuf_box *box, const long long *at) {
    return gpubuf_address(*box,
                          GPUBUF_INDEX(at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7]));
}

int contains(const gpubuf_box *box, const gpubuf_index *index) {
    return gpubuf_contains(*box, *index);
}

int *lock_for(const gpubuf_box *table, const void *address) {
    return gpubuf_lock_for(*table, address);
}

static unsigned volume(gpubuf_xyz size) {
    return size.x * size.y * size.z;
}

static gpubuf_xyz nth_in(gpubuf_xyz size, unsigned n) {
    return (gpubuf_xyz){n % size.x, n / size.x % size.y, n / size.x / size.y};
}

// Plays every thread of a launch that adds `src` to `dst`.
void launch_add(const gpubuf_xyz *grid, const gpubuf_xyz *block, const gpubuf_box *dst,
                const gpubuf_box *src, int folded) {
    for (unsigned b = 0; b < volume(*grid); b++) {
        for (unsigned t = 0; t < volume(*block); t++) {
            const gpubuf_thread thread = {nth_in(*grid, b), *block, nth_in(*block, t)};
            const gpubuf_index here =
                gpubuf_index_of(*dst, folded ? gpubuf_unfold(*dst, thread) : thread);
            if (gpubuf_contains(*dst, here)) {
                GPUBUF_ITEM(float, *dst, here) += GPUBUF_ITEM(float, *src, here);
            }
        }
    }
}

void index_of(const gpubuf_box *box, const gpubuf_thread *thread, gpubuf_index *out) {
    *out = gpubuf_index_of(*box, *thread);
}
