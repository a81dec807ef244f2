#include "core/address_map.h"

#include "core/growing.h"

// Each moves the items from `index` on, of `count` in all, to open or to close a gap there.
#define OPEN_GAP(items, count, index)                                     \
    memmove((void *)((items) + (index) + 1), (void *)((items) + (index)), \
            ((count) - (index)) * sizeof(typeof(*(items))))
#define CLOSE_GAP(items, count, index)                                    \
    memmove((void *)((items) + (index)), (void *)((items) + (index) + 1), \
            ((count) - (index) - 1) * sizeof(typeof(*(items))))

// The place of the highest key that is not above `address`, or else of the first.
static int64_t search(const uintptr_t *keys, int64_t count, uintptr_t address) {
    int64_t low = 0;
    for (; count > 1; count -= count / 2) {
        low += keys[low + count / 2] <= address ? count / 2 : 0;
    }
    return low;
}

// NOLINTBEGIN(clang-analyzer-security.ArrayBound): it knows nothing of the counts' bounds

static gb_status add_run(gb_address_map *map, int64_t index) {
    GB_TRY(GB_RESERVE(map->runs, map->runs_capacity, map->count + 1));
    GB_TRY(GB_RESERVE(map->first_keys, map->first_keys_capacity, map->count + 1));
    gb_address_run *run = calloc(1, sizeof *run);
    if (!run) {
        return GB_FAIL_NO_HOST_MEMORY();
    }
    OPEN_GAP(map->runs, map->count, index);
    OPEN_GAP(map->first_keys, map->count, index);
    map->runs[index] = run;
    map->count++;
    return GB_OK;
}

static gb_status split(gb_address_map *map, int64_t index) {
    enum { HALF = GB_RUN_LENGTH / 2 };
    GB_TRY(add_run(map, index + 1));
    gb_address_run *lower = map->runs[index];
    gb_address_run *upper = map->runs[index + 1];
    memcpy(upper->keys, lower->keys + HALF, HALF * sizeof *lower->keys);
    memcpy((void *)upper->values, (void *)(lower->values + HALF), HALF * sizeof *lower->values);
    lower->count = upper->count = HALF;
    map->first_keys[index + 1] = upper->keys[0];
    return GB_OK;
}

gb_status gb_map_insert(gb_address_map *map, uintptr_t key, void *value) {
    GB_TRY(map->count == 0 ? add_run(map, 0) : GB_OK);
    int64_t index = search(map->first_keys, map->count, key);
    if (map->runs[index]->count == GB_RUN_LENGTH) {
        GB_TRY(split(map, index));
        index += key > map->first_keys[index + 1];
    }
    gb_address_run *run = map->runs[index];
    int64_t place = search(run->keys, run->count, key);
    place += run->count > 0 && run->keys[place] < key;
    OPEN_GAP(run->keys, run->count, place);
    OPEN_GAP(run->values, run->count, place);
    run->keys[place] = key;
    run->values[place] = value;
    run->count++;
    map->first_keys[index] = run->keys[0];
    return GB_OK;
}

// NOLINTEND(clang-analyzer-security.ArrayBound)

void gb_map_remove(gb_address_map *map, uintptr_t key) {
    const int64_t index = search(map->first_keys, map->count, key);
    gb_address_run *run = map->runs[index];
    const int64_t place = search(run->keys, run->count, key);
    CLOSE_GAP(run->keys, run->count, place);
    CLOSE_GAP(run->values, run->count, place);
    map->first_keys[index] = run->keys[0];
    if (--run->count == 0) {
        free(run);
        CLOSE_GAP(map->runs, map->count, index);
        CLOSE_GAP(map->first_keys, map->count, index);
        map->count--;
    }
}

void *gb_map_at_or_below(const gb_address_map *map, uintptr_t address) {
    if (map->count == 0 || address < map->first_keys[0]) {
        return nullptr;
    }
    const gb_address_run *run = map->runs[search(map->first_keys, map->count, address)];
    return run->values[search(run->keys, run->count, address)];
}
