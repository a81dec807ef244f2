// Page-locks on callers' own memory. Each is an exposed allocation, shared by all that lies in it.
#pragma once

#include "core/allocation.h"

// A new reference to page-locked memory that covers `range`, which lies in `memory`: that itself if
// it is locked already, or else a pin. A new pin holds `memory` until it is undone.
gb_status gb_pin(gb_allocation *memory, gb_range range, bool read_only, const gb_device *,
                 gb_allocation **out);

// For a pin that was released, and that nothing can touch any more.
gb_status gb_pin_undo(gb_allocation *);

bool gb_any_pins(void);

// A new reference to the pin that covers the range and has not been released, or nullptr.
gb_allocation *gb_pin_covering(gb_range);

// The GPU of a pin that meets the range, or nullptr. A pin counts from before the driver locks its
// pages until after it has unlocked them.
const gb_device *gb_pin_meeting(gb_range);

// How many pins have stopped counting there.
long gb_pin_departures(void);
