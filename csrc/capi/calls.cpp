// The C functions: check the pointers, call rtdefect.capi.bridge, and copy its answers out.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <string_view>

#include "capi/interpreter.h"
#include "formulas.h"

namespace py = pybind11;
using namespace rtdefect::capi;

namespace {

static_assert(RTDEFECT_CODE_UNKNOWN == rtdefect::kUnknownCode &&
              RTDEFECT_CODE_NOT_INSPECTED == rtdefect::kNotInspectedCode);

thread_local std::string last_error;

// No exception crosses into the caller.
template <class Body>
rtdefect_status guarded(Body body) noexcept {
  try {
    body();
    return RTDEFECT_OK;
  } catch (const Failure& failure) {
    last_error = failure.what();
    return failure.status;
  } catch (const std::exception& error) {
    last_error = error.what();
    return RTDEFECT_INTERNAL;
  }
}

template <class Body>
rtdefect_status in_python(Body body) noexcept {
  return guarded([&] {
    const py::handle module = bridge();
    const Entered entered;
    try {
      body(module);
    } catch (const py::error_already_set& error) {
      const auto [status, text] =
          module.attr("status_of")(error.value()).cast<std::pair<int, std::string>>();
      throw Failure(static_cast<rtdefect_status>(status), text);
    }
  });
}

void expect(bool holds, const char* complaint) {
  if (!holds) throw Failure(RTDEFECT_BAD_INPUT, complaint);
}

uintptr_t number(const void* handle) { return reinterpret_cast<uintptr_t>(handle); }

template <class Handle>
Handle* as_handle(const py::object& number) {
  return reinterpret_cast<Handle*>(number.cast<uintptr_t>());
}

// Cuts between characters, never inside one.
void copy_text(std::string_view text, char* to, size_t size) {
  size_t length = std::min(text.size(), size - 1);
  while (length > 0 && length < text.size() && (text[length] & 0xC0) == 0x80) --length;
  to[text.copy(to, length)] = '\0';
}

// The pixels, where they lie.
py::array view(const rtdefect_frame& frame) {
  expect(frame.pixels, "a frame's pixels are null");
  expect(frame.width_px > 0 && frame.height_px > 0, "a frame's width and height must be above 0");
  expect(frame.bit_depth >= 8 && frame.bit_depth <= 16, "a frame's bit_depth must be 8 to 16");
  const int64_t bytes = frame.bit_depth > 8 ? 2 : 1;
  expect(frame.stride_bytes >= bytes * frame.width_px, "a frame's stride is shorter than its row");
  return py::array(bytes == 1 ? py::dtype::of<uint8_t>() : py::dtype::of<uint16_t>(),
                   {frame.height_px, frame.width_px}, {frame.stride_bytes, bytes}, frame.pixels,
                   /*base=*/py::none());
}

py::object as_grey(py::handle module, const rtdefect_frame& frame, size_t index) {
  const py::object pixels = view(frame);
  return frame.bit_depth == 8 ? pixels : module.attr("grey")(pixels, frame.bit_depth, index);
}

void copy_event(const py::tuple& found, rtdefect_event& to) {
  const py::object event = found[0];
  const auto whole = [&](const char* name) { return event.attr(name).cast<int64_t>(); };
  const auto real = [&](const char* name) {
    return event.attr(name).cast<std::optional<double>>().value_or(NAN);
  };
  const auto kind = event.attr("kind").cast<std::string>();
  to.kind = kind == "defect"  ? RTDEFECT_EVENT_DEFECT
            : kind == "alarm" ? RTDEFECT_EVENT_ALARM
                              : RTDEFECT_EVENT_NOT_INSPECTED;
  to.code = whole("code"), to.unknown = whole("unknown"), to.score = real("score");
  to.top_px = whole("top_px"), to.left_px = whole("left_px");
  to.height_px = whole("height_px"), to.width_px = whole("width_px");
  to.along_m = real("along_m"), to.across_mm = real("across_mm");
  to.length_mm = real("length_mm"), to.width_mm = real("width_mm");
  copy_text(event.attr("engine").cast<std::string>(), to.engine, sizeof to.engine);
  copy_text(found[1].cast<std::string>(), to.label, sizeof to.label);
  copy_text(found[2].cast<std::string>(), to.detail, sizeof to.detail);
}

}  // namespace

const char* rtdefect_last_error(void) { return last_error.c_str(); }

rtdefect_status rtdefect_start(const char* environment) {
  return guarded([&] { start(environment); });
}

rtdefect_status rtdefect_open(const char* path, int32_t threads, int32_t gpu,
                              rtdefect_engine** engine) {
  if (engine) *engine = nullptr;
  return in_python([&](py::handle module) {
    expect(path && engine, "path and engine cannot be null");
    *engine = as_handle<rtdefect_engine>(module.attr("open_engine")(py::bytes(path), threads, gpu));
  });
}

rtdefect_status rtdefect_predict(rtdefect_engine* engine, const rtdefect_frame* frames,
                                 size_t count, rtdefect_verdict* verdicts) {
  if (verdicts)
    std::fill_n(verdicts, count, rtdefect_verdict{RTDEFECT_CODE_NOT_INSPECTED, 1, 0, 0, ""});
  return in_python([&](py::handle module) {
    expect(count == 0 || (frames && verdicts), "frames and verdicts cannot be null");
    py::list arrays(count);
    for (size_t i = 0; i < count; ++i) arrays[i] = as_grey(module, frames[i], i);
    const py::tuple answer = module.attr("decide")(number(engine), arrays);
    const auto* records = static_cast<const rtdefect::Verdict*>(answer[0].cast<py::array>().data());
    const auto id = answer[1].cast<std::string>();
    bool are_all_inspected = true;
    for (size_t i = 0; i < count; ++i) {
      verdicts[i] = {records[i].code, records[i].unknown, records[i].score, records[i].novelty, ""};
      copy_text(id, verdicts[i].engine, sizeof verdicts[i].engine);
      are_all_inspected &= records[i].code != RTDEFECT_CODE_NOT_INSPECTED;
    }
    if (!are_all_inspected) module.attr("refuse_output")();
  });
}

rtdefect_status rtdefect_swap(rtdefect_engine* engine, const char* path, int32_t force) {
  return in_python([&](py::handle module) {
    module.attr("swap")(number(engine), path ? py::object(py::bytes(path)) : py::none(),
                        force != 0);
  });
}

rtdefect_status rtdefect_label(rtdefect_engine* engine, int32_t code, char* name, size_t size) {
  if (name && size) *name = '\0';
  return in_python([&](py::handle module) {
    expect(name && size, "name cannot be null or empty");
    copy_text(module.attr("label")(number(engine), code).cast<std::string>(), name, size);
  });
}

rtdefect_status rtdefect_close(rtdefect_engine* engine) {
  return in_python([&](py::handle module) { module.attr("close_engine")(number(engine)); });
}

rtdefect_status rtdefect_line_open(rtdefect_engine* engine, double mm_per_px, int32_t live,
                                   rtdefect_line** line) {
  if (line) *line = nullptr;
  return in_python([&](py::handle module) {
    expect(line, "line cannot be null");
    *line =
        as_handle<rtdefect_line>(module.attr("open_line")(number(engine), mm_per_px, live != 0));
    close_at_exit();
  });
}

rtdefect_status rtdefect_line_push(rtdefect_line* line, const rtdefect_frame* rows,
                                   const double* position_m) {
  return in_python([&](py::handle module) {
    expect(rows, "rows cannot be null");
    module.attr("drive_line")(number(line), "push", view(*rows),
                              position_m ? py::cast(*position_m) : py::none(), rows->bit_depth);
  });
}

rtdefect_status rtdefect_line_skip(rtdefect_line* line, int64_t row_count) {
  return in_python(
      [&](py::handle module) { module.attr("drive_line")(number(line), "skip", row_count); });
}

rtdefect_status rtdefect_line_finish(rtdefect_line* line) {
  return in_python([&](py::handle module) { module.attr("drive_line")(number(line), "finish"); });
}

rtdefect_status rtdefect_line_next(rtdefect_line* line, rtdefect_event* event) {
  if (event) *event = {};
  return in_python([&](py::handle module) {
    expect(event, "event cannot be null");
    const py::object found = module.attr("next_event")(number(line));
    if (!found.is_none()) copy_event(found, *event);
  });
}

rtdefect_status rtdefect_line_close(rtdefect_line* line) {
  return in_python([&](py::handle module) { module.attr("close_line")(number(line)); });
}
