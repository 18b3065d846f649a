// Copies and fills. Each holds up the host no more than CUDA promises that it does: a copy from pageable
// memory has only been staged when it returns, and copies within the device and fills are always
// asynchronous.
#include "memory.h"
#include "stream.h"

namespace simdriver {
namespace {

char* as_pointer(CUdeviceptr address) { return reinterpret_cast<char*>(address); }

CUresult check_device_range(CUdeviceptr start, size_t bytes) {
  if (bytes == 0 || allocation_holding(start, bytes)) return CUDA_SUCCESS;
  return refuse(CUDA_ERROR_INVALID_VALUE, "no allocation holds the %zu bytes %s", bytes,
                describe_address(start));
}

CUresult check_host_range(const void* start, size_t bytes, bool& is_pinned) {
  const Allocation* allocation = allocation_holding(id_of(start), 1);
  is_pinned = allocation != nullptr;
  if (bytes && (!start || (allocation && !allocation->on_host))) {
    return refuse(CUDA_ERROR_INVALID_VALUE, "the host pointer is %s", describe_address(id_of(start)));
  }
  return is_pinned ? check_device_range(id_of(start), bytes) : CUDA_SUCCESS;
}

// Queues a write to `bytes` at `target`, reading as many at `source`; either is 0 for memory that is not the
// driver's. Freeing waits only for its own device, so the ranges are checked again when their turn comes.
template <class Write>
CUresult enqueue_write(CUstream handle, CUdeviceptr target, CUdeviceptr source, size_t bytes, Write write) {
  Stream* stream;
  RETURN_IF_FAILED(resolve(handle, stream));
  if (bytes == 0) return CUDA_SUCCESS;
  enqueue(*stream, [=, write = std::move(write)](long long) {
    for (const CUdeviceptr start : {target, source}) {
      if (!start || allocation_holding(start, bytes)) continue;
      raise_fault(CUDA_ERROR_ILLEGAL_ADDRESS, "a copy or fill touched memory %s", describe_address(start));
      return true;
    }
    write();
    return true;
  });
  return wait_for_room(*stream);
}

template <class Element>
CUresult fill(CUdeviceptr target, Element value, size_t count, CUstream stream) {
  if (target % sizeof(Element))
    return refuse(CUDA_ERROR_INVALID_VALUE, "the address is not aligned to the element");
  RETURN_IF_FAILED(check_device_range(target, count * sizeof(Element)));
  return enqueue_write(stream, target, 0, count * sizeof(Element), [=] {
    for (size_t i = 0; i < count; ++i) reinterpret_cast<Element*>(target)[i] = value;
  });
}

}  // namespace
}  // namespace simdriver

using namespace simdriver;

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t bytes, CUstream stream) {
  bool is_pinned;
  RETURN_IF_FAILED(check_device_range(target, bytes));
  RETURN_IF_FAILED(check_host_range(source, bytes, is_pinned));
  if (is_pinned) return cuMemcpyDtoDAsync(target, id_of(source), bytes, stream);
  const char* const start = static_cast<const char*>(source);
  return enqueue_write(stream, target, 0, bytes, [=, staged = std::vector<char>(start, start + bytes)] {
    memcpy(as_pointer(target), staged.data(), bytes);
  });
}

CUresult cuMemcpyHtoD(CUdeviceptr target, const void* source, size_t bytes) {
  const bool is_pinned = allocation_holding(id_of(source), 1);
  if (!is_pinned) RETURN_IF_FAILED(cuStreamSynchronize(CU_STREAM_LEGACY));
  RETURN_IF_FAILED(cuMemcpyHtoDAsync(target, source, bytes, CU_STREAM_LEGACY));
  return is_pinned ? cuStreamSynchronize(CU_STREAM_LEGACY) : CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t bytes, CUstream stream) {
  bool is_pinned;
  RETURN_IF_FAILED(check_device_range(source, bytes));
  RETURN_IF_FAILED(check_host_range(target, bytes, is_pinned));
  if (is_pinned) return cuMemcpyDtoDAsync(id_of(target), source, bytes, stream);
  RETURN_IF_FAILED(
      enqueue_write(stream, 0, source, bytes, [=] { memcpy(target, as_pointer(source), bytes); }));
  return cuStreamSynchronize(stream);
}

CUresult cuMemcpyDtoH(void* target, CUdeviceptr source, size_t bytes) {
  const bool is_pinned = allocation_holding(id_of(target), 1);
  RETURN_IF_FAILED(cuMemcpyDtoHAsync(target, source, bytes, CU_STREAM_LEGACY));
  return is_pinned ? cuStreamSynchronize(CU_STREAM_LEGACY) : CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
  RETURN_IF_FAILED(check_device_range(target, bytes));
  RETURN_IF_FAILED(check_device_range(source, bytes));
  if (target != source && target < source + bytes && source < target + bytes) {
    return refuse(CUDA_ERROR_INVALID_VALUE, "the source and the destination overlap");
  }
  return enqueue_write(stream, target, source, bytes,
                       [=] { memmove(as_pointer(target), as_pointer(source), bytes); });
}

CUresult cuMemcpyDtoD(CUdeviceptr target, CUdeviceptr source, size_t bytes) {
  return cuMemcpyDtoDAsync(target, source, bytes, CU_STREAM_LEGACY);
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t count, CUstream stream) {
  return fill(target, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr target, unsigned value, size_t count, CUstream stream) {
  return fill(target, value, count, stream);
}

CUresult cuMemsetD8(CUdeviceptr target, unsigned char value, size_t count) {
  return fill(target, value, count, CU_STREAM_LEGACY);
}

CUresult cuMemsetD32(CUdeviceptr target, unsigned value, size_t count) {
  return fill(target, value, count, CU_STREAM_LEGACY);
}
