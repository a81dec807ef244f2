// The streams and events that one call has to itself, so that no call waits behind another.
#pragma once

#include "backend/backend.h"

#include <sys/queue.h>

enum { GB_LANE_STREAMS = 2, GB_LANE_EVENTS = 32 };

// Streams and events are nullptr until gb_lane_stream and gb_lane_event create them.
typedef struct gb_lane {
    const gb_device *device;
    gb_stream streams[GB_LANE_STREAMS];
    gb_event events[GB_LANE_EVENTS];
    SLIST_ENTRY(gb_lane) link;
} gb_lane;

gb_status gb_lane_take(const gb_device *, gb_lane **out);
// Its streams must be idle. Does nothing to nullptr.
void gb_lane_give_back(gb_lane **);

// These are called inside GB_ENTER.
gb_status gb_lane_stream(gb_lane *, int64_t index, gb_stream *out);
gb_status gb_lane_event(gb_lane *, int64_t index, gb_event *out);
// Waits for the first `streams` streams.
gb_status gb_lane_wait(const gb_lane *, int64_t streams);
