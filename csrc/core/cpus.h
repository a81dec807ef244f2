// How many CPUs this process may keep busy.
#pragma once

// The least that the main thread's affinity mask and the quotas of the process's control groups
// allow, as of the first call.
int gb_usable_cpus(void);
