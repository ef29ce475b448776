// OpenVINO's C++ API as a client of opdiff's protocol. docs/protocol.md says how to build it.
#include <endian.h>

#include <iostream>
#include <nlohmann/json.hpp>
#include <openvino/openvino.hpp>
#include <regex>

using json = nlohmann::json;
namespace type = ov::element;

// It narrows 64-bit types, so those are left out.
const std::map<std::string, ov::element::Type> TYPES = {
    {"float32", type::f32}, {"float16", type::f16}, {"int32", type::i32},
    {"int8", type::i8},     {"uint8", type::u8},    {"bool", type::boolean}};
const std::regex LIMIT("not support|[Uu]nsupported|No conversion rule|not implemented");
std::string raw_in, raw_out;  // of the frames in hand

std::string take(size_t size) {
  std::string bytes(size, 0);
  if (!std::cin.read(bytes.data(), size)) std::exit(0);
  return bytes;
}

json receive() {
  uint64_t sizes[2];
  take(sizeof sizes).copy(reinterpret_cast<char*>(sizes), sizeof sizes);
  json message = json::parse(take(be64toh(sizes[0])));
  raw_in = take(be64toh(sizes[1]));
  return message;
}

void send(const json& message) {
  std::string text = message.dump(-1, ' ', false, json::error_handler_t::replace);
  uint64_t sizes[] = {htobe64(text.size()), htobe64(raw_out.size())};
  std::cout.write(reinterpret_cast<char*>(sizes), sizeof sizes) << text << raw_out << std::flush;
  raw_out.clear();
}

std::string bytes_of(const json& place) { return raw_in.substr(place["$bytes"][0], place["$bytes"][1]); }

ov::Tensor tensor_of(const json& value) {
  if (!TYPES.count(value["type"])) throw std::runtime_error("unsupported type of input");
  ov::Tensor tensor(TYPES.at(value["type"]), ov::Shape(value["shape"].get<std::vector<size_t>>()));
  bytes_of(value["data"]).copy(static_cast<char*>(tensor.data()), tensor.get_byte_size());
  return tensor;
}

json value_of(const ov::Tensor& tensor) {
  for (const auto& [name, element] : TYPES) {
    if (element != tensor.get_element_type()) continue;
    json place = {{"$bytes", {raw_out.size(), tensor.get_byte_size()}}};
    raw_out.append(static_cast<const char*>(tensor.data()), tensor.get_byte_size());
    return {{"type", name}, {"shape", std::vector<size_t>(tensor.get_shape())}, {"data", place}};
  }
  throw std::runtime_error("unsupported type of output");
}

json answer(ov::Core& core, const json& request) try {
  auto model = core.read_model(bytes_of(request["model"]), ov::Tensor());
  auto compiled = core.compile_model(model, "CPU", ov::hint::inference_precision(type::f32));
  auto session = compiled.create_infer_request();
  json outputs = json::array();
  for (const json& run : request["runs"]) {
    for (size_t n = 0; n < run.size(); n++) session.set_input_tensor(n, tensor_of(run[n]));
    session.infer();
    json& values = outputs.emplace_back(json::array());
    for (const auto& port : compiled.outputs()) values.push_back(value_of(session.get_tensor(port)));
  }
  return {{"status", "ran"}, {"outputs", outputs}};
} catch (const std::exception& error) {
  bool is_limit = std::regex_search(error.what(), LIMIT);
  return {{"status", is_limit ? "unsupported" : "error"}, {"cause", error.what()}};
}

int main() {
  ov::Core core;
  receive();  // the settings
  std::string version = ov::get_openvino_version().buildNumber;
  send({{"protocol", 1}, {"name", "openvino-cpp"}, {"version", version.substr(0, version.find('-'))}});
  for (;;)
    for (const json& request : receive()) send(answer(core, request));
}
