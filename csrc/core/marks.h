// Marks: work that is over when a GPU reaches an event. A thread watches those that are pending.
#pragma once

#include "core/work.h"

bool gb_is_mark(const gb_work *);

// These are called inside GB_ENTER, for the device that owns the stream.

gb_status gb_mark_create(const gb_device *, bool timed, gb_work **out);
// Puts the mark on the stream, and publishes it. `follows` is as in gb_work_publish.
gb_status gb_mark_record(gb_work *, gb_stream, int64_t follows);
// Puts it behind all work on its device, which must support that.
gb_status gb_mark_record_all(gb_work *);
// Holds the stream's later work back until the mark is reached.
gb_status gb_mark_hold_back(const gb_work *, gb_stream);

// Both are timed and done, and on one device.
gb_status gb_marks_seconds(const gb_work *earlier, const gb_work *later, double *out_seconds);

// Whether the work is a mark that was put on the stream with that gb_stream_id.
bool gb_is_mark_on(const gb_work *, const gb_device *, uint64_t stream_id);
