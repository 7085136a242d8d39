// What a test sets in a stand-in, and reads from it.
#pragma once

typedef struct {
	char name[32];
	double calls, bytes, operations, seconds;
} Tally;

typedef struct {
	Tally of[64];
	double waits;
	double host, card; // the model's clocks, in seconds
} Counts;

typedef struct {
	Counts counts;
	int armed, counting, driverVersion, capability;
	long long memory, used; // bytes
	int objects;            // contexts, modules, handles, programs and allocations that are live
	char failing[64];       // a function that returns an error
	char spoiled[64];       // a kernel that does nothing, or "gemm" for products in TF32
	char violation[256];    // the first broken rule
} Controls;
