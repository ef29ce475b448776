<?xml version="1.0" encoding="utf-8"?>
<testsuites name="opdiff" tests="34" time="2.38" failures="2" errors="0" skipped="0">
  <testsuite name="opdiff: onnxruntime 1.32.0" tests="34" time="2.38" failures="2" errors="0" skipped="0" timestamp="2026-12-30T07:46:49+00:00">
    <testcase classname="opdiff.Transpose" name="Transpose" time="0.00">
      <system-out>142 agree, 5 wrong-value, 1 rejected</system-out>
    </testcase>
    <testcase classname="opdiff.Dropout" name="Dropout" time="0.00">
      <system-out>3 agree</system-out>
    </testcase>
    <testcase classname="opdiff.MatMul" name="MatMul" time="0.00">
      <system-out>143 agree, 5 wrong-value</system-out>
    </testcase>
    <testcase classname="opdiff.Reshape" name="Reshape" time="0.00">
      <system-out>7 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Gemm" name="Gemm" time="0.00">
      <system-out>3 agree, 1 rejected</system-out>
    </testcase>
    <testcase classname="opdiff.Identity" name="Identity" time="0.00">
      <system-out>15 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Mul" name="Mul" time="0.00">
      <system-out>15 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Floor" name="Floor" time="0.00">
      <system-out>8 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Abs" name="Abs" time="0.00">
      <system-out>26 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Div" name="Div" time="0.00">
      <system-out>9 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Softmax" name="Softmax" time="0.00">
      <system-out>9 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Neg" name="Neg" time="0.00">
      <system-out>26 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Add" name="Add" time="0.00">
      <system-out>2 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Elu" name="Elu" time="0.00">
      <system-out>1 agree</system-out>
    </testcase>
    <testcase classname="opdiff.BatchNormalization" name="BatchNormalization" time="0.00">
      <system-out>7 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Relu" name="Relu" time="0.00">
      <system-out>18 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Concat" name="Concat" time="0.00">
      <system-out>2 agree</system-out>
    </testcase>
    <testcase classname="opdiff.DequantizeLinear" name="DequantizeLinear" time="0.00">
      <system-out>1 agree</system-out>
    </testcase>
    <testcase classname="opdiff.QuantizeLinear" name="QuantizeLinear" time="0.00">
      <system-out>1 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Squeeze" name="Squeeze" time="0.00">
      <system-out>1 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Unsqueeze" name="Unsqueeze" time="0.00">
      <system-out>1 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Clip" name="Clip" time="0.00">
      <system-out>1 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Cast" name="Cast" time="0.00">
      <system-out>1 agree</system-out>
    </testcase>
    <testcase classname="opdiff.ReduceL2" name="ReduceL2" time="0.00">
      <system-out>1 agree</system-out>
    </testcase>
    <testcase classname="opdiff.If" name="If" time="0.00">
      <system-out>9 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Loop" name="Loop" time="0.00">
      <system-out>4 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Shape" name="Shape" time="0.00">
      <system-out>2 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Where" name="Where" time="0.00">
      <system-out>2 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Slice" name="Slice" time="0.00">
      <system-out>1 agree</system-out>
    </testcase>
    <testcase classname="opdiff.LogSoftmax" name="LogSoftmax" time="0.00">
      <system-out>2 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Sub" name="Sub" time="0.00">
      <system-out>3 agree</system-out>
    </testcase>
    <testcase classname="opdiff.Gather" name="Gather" time="0.00">
      <system-out>1 agree</system-out>
    </testcase>
    <testcase classname="opdiff.graph" name="matmultransposefusion-wrong-value-6855ed">
      <failure message="MatmulTransposeFusion: wrong value; needs Transpose -&gt; MatMul, MatMul: B is a vector">Transpose, MatMul: wrong value on onnxruntime 1.32.0 (CPU, optimizations on)
needs: Transpose -&gt; MatMul, MatMul: B is a vector
at fault: the optimizer MatmulTransposeFusion, from level extended
workaround: InferenceSession(..., disabled_optimizers=['MatmulTransposeFusion'])

  t = Transpose(x)
  y = MatMul(t, c)
  x            float32[2,2]  [[1, 2], [3, 4]]
  c (constant) float32[2]    [1, 2]
  expected     float32[2]    [7, 10]
  got          float32[2]    [5, 11]
  2 elements differ, first at [0]: error 2, where rounding allows 1.9e-05

replay: opdiff replay graphs2/findings/matmultransposefusion-wrong-value-6855ed</failure>
    </testcase>
    <testcase classname="opdiff.graph" name="gemmtransposefusion-rejected-6ff2b2">
      <failure message="GemmTransposeFusion: rejected; needs Transpose -&gt; Gemm, Gemm -&gt; Transpose, Gemm: also an output">Transpose, Gemm: rejected on onnxruntime 1.32.0 (CPU, optimizations on)
needs: Transpose -&gt; Gemm, Gemm -&gt; Transpose, Gemm: also an output
at fault: the optimizer GemmTransposeFusion, from level basic
workaround: InferenceSession(..., disabled_optimizers=['GemmTransposeFusion'])

  t = Transpose(x)
  y1 = Gemm(t, c)
  y2 = Transpose(y1)
  x            float32[1,1]  [[2]]
  c (constant) float32[1,1]  [[2]]
  expected y2  float32[1,1]  [[4]]
  RuntimeError: Failed to find node output or a constant initializer producing output: y1.

replay: opdiff replay graphs2/findings/gemmtransposefusion-rejected-6ff2b2</failure>
    </testcase>
  </testsuite>
</testsuites>
