// Many copies, with the result of running them in order.
#pragma once

#include "core/copy_list.h"

// Runs a range of the list, in which each copy is located and not empty. It waits for nothing.
// Neighbours that go the same way and do not depend on each other travel together.
gb_status gb_copy_many(const gb_copy_list *, int64_t begin, int64_t end);
