"""Intrinsic-mean attention as an ONNX local function of standard operators."""

import onnx
from onnx import parser

DOMAIN = "rtdefect"
ATTENTION = "IntrinsicMeanAttention"

# ONNX has no expm1; tanh(d / 2) * (exp(d) + 1) equals it, and is as accurate near zero.
_GATE = """
  {z}_count = Shape<start = {first}, end = {end}>(x)
  {z}_size = ReduceProd<keepdims = 0>({z}_count)
  {z}_n = Cast<to = 1>({z}_size)
  {z}_fewer = Sub({z}_n, one)
  {z}_degrees = Max({z}_fewer, one)
  {z}_log = ReduceMean(log_p, {over})
  {z}_log_mean = ReduceMean({z}_log, {along})
  {z}_d = Sub({z}_log, {z}_log_mean)
  {z}_half_d = Mul({z}_d, half)
  {z}_tanh = Tanh({z}_half_d)
  {z}_z = Exp({z}_log)
  {z}_mean = Exp({z}_log_mean)
  {z}_both = Add({z}_z, {z}_mean)
  {z}_deviation = Mul({z}_tanh, {z}_both)
  {z}_e = Mul({z}_deviation, {z}_deviation)
  {z}_highest = ReduceMax({z}_e, {along})
  {z}_lowest = ReduceMin({z}_e, {along})
  {z}_range = Sub({z}_highest, {z}_lowest)
  {z}_spread = Add({z}_range, epsilon)
  {z}_sum = ReduceSum({z}_e, {along})
  {z}_variance = Div({z}_sum, {z}_degrees)
  {z}_slope = Div({z}_variance, {z}_spread)
  {z}_logit = Mul({z}_e, {z}_slope)
  {z}_gate = Sigmoid({z}_logit)
"""


def attention_function(opset: int) -> onnx.FunctionProto:
    return parser.parse_function(f"""
<domain: "{DOMAIN}", opset_import: ["" : {opset}]>
{ATTENTION} (x) => (y) {{
  one = Constant<value = float {{1.0}}>()
  half = Constant<value = float {{0.5}}>()
  epsilon = Constant<value = float {{0.000001}}>()
  channels = Constant<value = int64[1] {{1}}>()
  positions = Constant<value = int64[2] {{2, 3}}>()
  positive = Relu(x)
  p = Add(positive, one)
  log_p = Log(p)
  {_GATE.format(z="v", over="positions", along="channels", first=1, end=2)}
  {_GATE.format(z="u", over="channels", along="positions", first=2, end=4)}
  weight = Mul(v_gate, u_gate)
  factor = Add(weight, one)
  y = Mul(x, factor)
}}
""")
