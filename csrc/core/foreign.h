// Memory that belongs to another library, as an allocation.
#pragma once

#include "core/loop.h"
#include "core/streams.h"

typedef struct gb_foreign {
    gb_allocation allocation;
    // Gives the memory back to its owner, and frees this struct. It is called on any thread.
    void (*let_go)(struct gb_foreign *);
    gb_allocation *pin; // that it lies in, or nullptr

    // Its address has gone on to code whose work the owner knows nothing of.
    atomic_bool lent;
    // The stream that its owner works in, if it has said so; otherwise the device is nullptr.
    gb_queue home;
} gb_foreign;

// What the owner says about an address.
typedef enum { GB_HOST_CAN_REACH, GB_GPU_CAN_REACH, GB_ANYWHERE } gb_reach;

// Makes it an allocation of no memory, with one reference.
gb_allocation *gb_foreign_start(gb_foreign *, void (*let_go)(gb_foreign *));

// Checks an array, asks the driver where it lies, and makes that the allocation's memory. The
// array's address becomes the host's, if it has one. An empty array that a GPU can reach is taken
// to be on `gpu`, or with nullptr on the default device. It may start the driver, but waits for no
// GPU.
gb_status gb_foreign_identify(gb_foreign *, gb_array *, gb_reach, const gb_device *gpu);

// The rest of an import, which may block, and which most do not need.
bool gb_foreign_is_ready(const gb_foreign *);
gb_status gb_foreign_make_ready(gb_foreign *);

// The kind of Buffer that the memory makes.
gb_kind gb_foreign_kind(const gb_foreign *, gb_reach);

void gb_foreign_let_go(gb_foreign *);

// nullptr unless the allocation is foreign and has one.
const gb_queue *gb_home_of(const gb_allocation *);
