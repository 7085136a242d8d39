// The driver. Its memory starts out as NaN.
#pragma once

#include <unistd.h>

#include "count.h"
#include "kernels.h"
#include "uploads.h"

static bool initialized;
static int retained;
static char theContext, theModule;

CUresult cuInit(unsigned flags) {
	ENTER(noDevice);
	if (!controls.armed) return noDevice; // outside a test, this is never a GPU
	REQUIRE(flags == 0, invalidValue);
	initialized = true;
	return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
	*text = error == noDevice ? "no CUDA-capable device is detected" : "the stand-in refused";
	return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
	ENTER(unknownError);
	*version = controls.driverVersion;
	return CUDA_SUCCESS;
}

enum { cards = 2 };

CUresult cuDeviceGetCount(int *count) {
	ENTER(unknownError);
	*count = cards;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
	ENTER(unknownError);
	REQUIRE(initialized && 0 <= ordinal && ordinal < cards, invalidValue);
	*device = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
	ENTER(unknownError);
	snprintf(name, size, device ? "second stand-in" : "stand-in");
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice) {
	ENTER(unknownError);
	REQUIRE(which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR || which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, invalidValue);
	*value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? controls.capability / 10 : controls.capability % 10;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
	ENTER(unknownError);
	*context = (CUcontext)&theContext;
	retained++, controls.objects++;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice) {
	ENTER(unknownError);
	REQUIRE(retained > 0, invalidContext);
	retained--, controls.objects--;
	return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
	ENTER(unknownError);
	REQUIRE(retained > 0 && context == (CUcontext)&theContext, invalidContext);
	REQUIRE(contextsOnThread == 0, invalidContext); // stricter than the driver: an earlier call left one behind
	contextsOnThread++;
	return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
	REQUIRE(contextsOnThread > 0, invalidContext);
	contextsOnThread--;
	*context = (CUcontext)&theContext;
	ENTER(unknownError);
	return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
	ENTER_CONTEXT(unknownError);
	REQUIRE(!stream, invalidValue);
	finishUploads();
	countWait();
	return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total) {
	ENTER_CONTEXT(unknownError);
	*available = controls.memory - controls.used;
	*total = controls.memory;
	return CUDA_SUCCESS;
}

static size_t roundUp(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
	ENTER_CONTEXT(unknownError);
	REQUIRE(size > 0, invalidValue);
	if ((long long)size > controls.memory - controls.used) return CUDA_ERROR_OUT_OF_MEMORY;
	if (controls.counting) {
		allocations = new Allocation{reserve(roundUp(size, 256)), nullptr, size, 0, allocations};
		REQUIRE(allocations->start, unknownError);
		*address = (CUdeviceptr)allocations->start;
		controls.used += size, controls.objects++;
		return CUDA_SUCCESS;
	}
	size_t page = getpagesize(), usable = roundUp(size, page);
	char *mapping = (char *)mmap(nullptr, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	REQUIRE(mapping != MAP_FAILED && mprotect(mapping, usable, PROT_READ | PROT_WRITE) == 0, unknownError);
	memset(mapping, 0xff, usable);
	allocations = new Allocation{mapping + usable - roundUp(size, 256), mapping, size, usable + page, allocations};
	*address = (CUdeviceptr)allocations->start;
	controls.used += size, controls.objects++;
	return CUDA_SUCCESS;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
	ENTER_CONTEXT(unknownError);
	runUploads();
	Allocation **link = &allocations;
	while (*link && (*link)->start != (char *)address) link = &(*link)->next;
	Allocation *live = *link;
	REQUIRE(live, invalidValue);
	*link = live->next;
	if (live->mapping) munmap(live->mapping, live->mapped);
	controls.used -= live->size, controls.objects--;
	delete live;
	return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **memory, size_t size, unsigned flags) {
	ENTER_CONTEXT(unknownError);
	REQUIRE(size > 0 && flags == 0, invalidValue);
	*memory = malloc(size);
	controls.objects++;
	return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *memory) {
	ENTER_CONTEXT(unknownError);
	finishUploads();
	free(memory);
	controls.objects--;
	return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr dst, const void *src, size_t size, CUstream stream) {
	ENTER_CONTEXT(unknownError);
	REQUIRE(onDevice((void *)dst, size) && !onDevice(src, 1) && !stream, invalidValue);
	countTransfer("upload", size, false);
	if (controls.counting) {
		if (size <= largestList) memcpy((void *)dst, src, size);
		return CUDA_SUCCESS;
	}
	Upload *u = *lastUpload = new Upload{(void *)dst, src, size, memcpy(malloc(size), src, size), nullptr};
	lastUpload = &u->next;
	if (!delayed) delayed = u;
	return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH_v2(void *dst, CUdeviceptr src, size_t size) {
	ENTER_CONTEXT(unknownError);
	REQUIRE(onDevice((void *)src, size) && !onDevice(dst, 1), invalidValue);
	finishUploads();
	countTransfer("download", size, true);
	if (controls.counting) memset(dst, 0, size);
	else memcpy(dst, (void *)src, size);
	return CUDA_SUCCESS;
}

// An image is the name of the architecture that it was compiled for.
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
	ENTER_CONTEXT(unknownError);
	int target;
	bool machineCode = sscanf((const char *)image, "sm_%d", &target) == 1;
	REQUIRE(machineCode || sscanf((const char *)image, "compute_%d", &target) == 1, invalidImage);
	REQUIRE(target <= controls.capability && (!machineCode || target / 10 == controls.capability / 10), invalidImage);
	*module = (CUmodule)&theModule;
	controls.objects++;
	return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
	ENTER_CONTEXT(unknownError);
	REQUIRE(module == (CUmodule)&theModule, invalidValue);
	controls.objects--;
	return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
	ENTER_CONTEXT(unknownError);
	REQUIRE(module == (CUmodule)&theModule, invalidValue);
	for (CUfunc_st &kernel : kernels) {
		if (!strcmp(kernel.name, name)) return *function = &kernel, CUDA_SUCCESS;
	}
	return violate(notFound, "there is no kernel %s", name);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
	ENTER_CONTEXT(unknownError);
	const int leastOfAnyAmpere = 99 << 10;
	REQUIRE(which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= leastOfAnyAmpere, invalidValue);
	function->mostShared = value;
	return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned shared, CUstream stream, void **parameters, void **extra) {
	ENTER_CONTEXT(unknownError);
	REQUIRE(gridX >= 1 && gridX <= INT32_MAX && gridY >= 1 && gridY <= 65535, invalidValue);
	REQUIRE(blockX >= 1 && blockY >= 1 && blockX * blockY <= 1024, invalidValue);
	// The rest is all that the stand-in can run.
	REQUIRE(blockX * blockY % 32 == 0 && gridZ == 1 && blockZ == 1 && !stream && !extra, invalidValue);
	REQUIRE(shared <= function->mostShared, invalidValue);
	runUploads();
	memset(sharedMemory, 0xff, sharedBytes = shared);
	launched = parameters;
	work = Work{function->name};
	function->inspect();
	if (controls.counting) countWork(work.kernel, work.bytes, work.operations, fusedRate);
	else if (!controls.violation[0] && strcmp(controls.spoiled, function->name)) runGrid({gridX, gridY}, {blockX, blockY}, function->run);
	return controls.violation[0] ? unknownError : CUDA_SUCCESS;
}
