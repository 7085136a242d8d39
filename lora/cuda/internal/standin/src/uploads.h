// Copies to the card that are under way.
#pragma once

#include "standin.h"

// A card may run a queued copy as late as the next wait. Here it is delayed until the next work
// on the stream, and the wait finds whether its source has changed at all since it was queued.
struct Upload {
	void *destination;
	const void *source;
	size_t size;
	void *queued;
	Upload *next;
};
static Upload *underWay, *delayed, **lastUpload = &underWay;

static void runUploads() {
	for (; delayed; delayed = delayed->next) memcpy(delayed->destination, delayed->source, delayed->size);
}

static void finishUploads() {
	runUploads();
	while (Upload *u = underWay) {
		if (memcmp(u->source, u->queued, u->size)) violate(0, "a host buffer was reused while a copy from it was under way");
		underWay = u->next;
		free(u->queued);
		delete u;
	}
	lastUpload = &underWay;
}
