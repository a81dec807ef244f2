#include "core/lane.h"

#include <pthread.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static SLIST_HEAD(, gb_lane) idle_lanes[GB_MAX_GPUS];

gb_status gb_lane_take(const gb_device *device, gb_lane **out) {
    pthread_mutex_lock(&lock);
    *out = SLIST_FIRST(&idle_lanes[device->index]);
    if (*out) {
        SLIST_REMOVE_HEAD(&idle_lanes[device->index], link);
    }
    pthread_mutex_unlock(&lock);
    if (!*out && !(*out = calloc(1, sizeof **out))) {
        return GB_FAIL_NO_HOST_MEMORY();
    }
    (*out)->device = device;
    return GB_OK;
}

void gb_lane_give_back(gb_lane **lane) {
    if (*lane) {
        pthread_mutex_lock(&lock);
        SLIST_INSERT_HEAD(&idle_lanes[(*lane)->device->index], *lane, link);
        pthread_mutex_unlock(&lock);
    }
}

gb_status gb_lane_stream(gb_lane *lane, int64_t index, gb_stream *out) {
    if (!lane->streams[index]) {
        GB_TRY(gb_stream_create(0, &lane->streams[index]));
    }
    *out = lane->streams[index];
    return GB_OK;
}

gb_status gb_lane_event(gb_lane *lane, int64_t index, gb_event *out) {
    if (!lane->events[index]) {
        GB_TRY(gb_event_create(false, &lane->events[index]));
    }
    *out = lane->events[index];
    return GB_OK;
}

gb_status gb_lane_wait(const gb_lane *lane, int64_t streams) {
    for (int64_t index = 0; index < gb_min(streams, GB_LANE_STREAMS) && lane->streams[index];
         index++) {
        GB_TRY(gb_stream_wait(lane->streams[index]));
    }
    return GB_OK;
}
