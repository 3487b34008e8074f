<!-- The room, with the table top at z = 0 and the robot's base at the origin. Each robot includes it.
     The scene sets the table's colours, the light and the camera. -->
<mujoco model="vlaprobe">
  <!-- The discrete integrator is implicit in position, so stiff servos are stable at a long step. -->
  <option timestep="0.005" integrator="discrete" tolerance="1e-6">
    <flag sleep="enable" autoreset="disable"/>
  </option>
  <size memory="512K"/>
  <statistic center="0.3 0 0.1" extent="0.8"/>

  <visual>
    <global offwidth="640" offheight="480"/>
    <headlight diffuse="0.25 0.25 0.25" specular="0 0 0"/>
    <quality numslices="56" numstacks="32"/>
    <map znear="0.01"/>
  </visual>

  <default>
    <geom contype="2" conaffinity="3" solref="0.02 1" solimp="0.99 0.999 0.001"/>
  </default>

  <asset>
    <!-- Specks stretched along the table read as grain, and keep the MJCF a single file. -->
    <texture name="grain" type="2d" builtin="flat" width="12" height="512" mark="random" random="0.3"/>
    <material name="wood" texture="grain" specular="0"/>
    <material name="matt" specular="0"/>
  </asset>

  <worldbody>
    <light name="ceiling" type="directional" specular="0 0 0"/>
    <camera name="main"/>
    <geom name="table" type="plane" pos="0.28 0.05 0" size="0.46 0.5 0.05" material="wood"/>
    <geom name="floor" type="plane" pos="0 0 -0.7" size="6 6 0.5" material="matt" rgba="0.36 0.36 0.37 1"
          contype="0" conaffinity="0"/>
  </worldbody>
</mujoco>
