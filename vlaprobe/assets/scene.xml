<!-- The room, with the table top at z = 0 and the robot's base at the origin. Each robot includes it. -->
<mujoco model="vlaprobe">
  <!-- The discrete integrator is implicit in position, so stiff servos are stable at a long step. -->
  <option timestep="0.005" integrator="discrete" tolerance="1e-6">
    <flag sleep="enable" autoreset="disable"/>
  </option>
  <size memory="512K"/>
  <statistic center="0.3 0 0.1" extent="0.8"/>

  <visual>
    <global offwidth="640" offheight="480"/>
    <headlight ambient="0.45 0.45 0.45" diffuse="0.25 0.25 0.25" specular="0 0 0"/>
    <map znear="0.01"/>
  </visual>

  <default>
    <geom contype="2" conaffinity="3" solref="0.02 1" solimp="0.99 0.999 0.001"/>
  </default>

  <asset>
    <!-- Specks stretched along the table read as grain, and keep the MJCF a single file. -->
    <texture name="grain" type="2d" builtin="flat" width="12" height="512" rgb1="0.74 0.68 0.6"
             rgb2="0.74 0.68 0.6" mark="random" random="0.3" markrgb="0.69 0.63 0.555"/>
    <material name="wood" texture="grain" specular="0"/>
    <material name="matt" specular="0"/>
  </asset>

  <worldbody>
    <light name="ceiling" type="directional" pos="0.5 -0.2 1.2" dir="-0.2 0.25 -1" diffuse="0.38 0.38 0.38"
           specular="0 0 0"/>
    <!-- Bridge's over-the-shoulder camera. -->
    <camera name="main" pos="0 -0.16 0.36" xyaxes="0.4839 -0.8751 0 0.6026 0.3332 0.7252" fovy="42.1"/>
    <geom name="table" type="plane" pos="0.28 0.05 0" size="0.46 0.5 0.05" material="wood"/>
    <geom name="floor" type="plane" pos="0 0 -0.7" size="6 6 0.5" material="matt" rgba="0.36 0.36 0.37 1"
          contype="0" conaffinity="0"/>
  </worldbody>
</mujoco>
