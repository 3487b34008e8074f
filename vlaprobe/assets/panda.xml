<!-- A Franka Panda of primitives, from Franka's published kinematics and joint limits. -->
<mujoco model="panda">
  <include file="scene.xml"/>
  <compiler angle="radian"/>

  <default>
    <default class="arm">
      <joint axis="0 0 1" armature="0.1" range="-2.8973 2.8973"/>
      <position kp="600" kv="16" forcerange="-12 12"/>
      <default class="strong">
        <!-- Well below the motors' 87 N m, with which it would press a cube into the table. -->
        <position kp="6000" kv="180" forcerange="-25 25"/>
      </default>
      <default class="look">
        <geom type="capsule" contype="0" conaffinity="0" group="2" density="0" material="shell"/>
        <default class="band">
          <geom type="cylinder" material="trim"/>
        </default>
      </default>
      <!-- Only the hand can reach anything inside the workspace, so only the hand collides. -->
      <default class="solid">
        <geom type="box" contype="1" conaffinity="0" group="2" density="0" material="shell"/>
      </default>
      <default class="finger">
        <joint type="slide" armature="0.1" range="-0.01 0.045"/>
        <position kp="450" kv="12" forcerange="-20 20"/>
      </default>
    </default>
  </default>

  <asset>
    <material name="shell" rgba="0.85 0.85 0.85 1" emission="0.3" specular="0"/>
    <material name="trim" rgba="0.2 0.2 0.21 1" specular="0"/>
    <material name="steel" rgba="0.66 0.66 0.68 1" emission="0.3" specular="0"/>
  </asset>

  <worldbody>
    <!-- The base frame is at the front edge of the plate, where a WidowX would stand. -->
    <body name="base" childclass="arm">
      <geom name="plate" class="look" type="box" pos="-0.21 0 0" size="0.21 0.11 0.002" material="steel"/>
      <geom name="stand" class="look" type="box" pos="-0.3 0 -0.351" size="0.1 0.1 0.349" material="trim"/>
      <body name="link0" pos="-0.25 0 0">
        <geom class="look" type="box" pos="-0.07 0 0.035" size="0.075 0.08 0.035"/>
        <geom class="look" type="cylinder" pos="0 0 0.07" size="0.072 0.07"/>
        <geom class="band" pos="0 0 0.141" size="0.06 0.004"/>
        <body name="link1" pos="0 0 0.333" gravcomp="1">
          <inertial pos="0 0 -0.05" mass="5" diaginertia="0.04 0.04 0.01"/>
          <joint name="joint1"/>
          <geom class="look" fromto="0 0 -0.17 0 -0.035 -0.02" size="0.056"/>
          <geom class="look" fromto="0 -0.07 0 0 -0.03 0" size="0.058"/>
          <body name="link2" euler="-1.5707963267948966 0 0" gravcomp="1">
            <inertial pos="0 -0.03 0" mass="0.65" diaginertia="0.02 0.008 0.02"/>
            <joint name="joint2" range="-1.7628 1.7628"/>
            <geom class="band" size="0.059 0.004"/>
            <geom class="look" fromto="0 0 0.07 0 0 0.03" size="0.058"/>
            <geom class="look" fromto="0 -0.02 0.035 0 -0.17 0" size="0.056"/>
            <body name="link3" pos="0 -0.316 0" euler="1.5707963267948966 0 0" gravcomp="1">
              <inertial pos="0.03 0.04 -0.07" mass="3.2" diaginertia="0.037 0.036 0.011"/>
              <joint name="joint3"/>
              <geom class="band" pos="0 0 -0.121" size="0.057 0.004"/>
              <geom class="look" fromto="0 0 -0.1 0.075 0.04 -0.005" size="0.054"/>
              <geom class="look" fromto="0.0825 0.06 0 0.0825 0.03 0" size="0.052"/>
              <body name="link4" pos="0.0825 0 0" euler="1.5707963267948966 0 0" gravcomp="1">
                <inertial pos="-0.05 0.1 0.03" mass="3.6" diaginertia="0.026 0.02 0.028"/>
                <joint name="joint4" range="-3.0718 -0.0698"/>
                <geom class="band" size="0.053 0.004"/>
                <geom class="look" fromto="0 0 0.06 0 0 0.03" size="0.052"/>
                <geom class="look" fromto="-0.005 0.005 0.04 -0.0825 0.1 0" size="0.053"/>
                <body name="link5" pos="-0.0825 0.384 0" euler="-1.5707963267948966 0 0" gravcomp="1">
                  <inertial pos="-0.01 0.04 -0.04" mass="1.2" diaginertia="0.035 0.03 0.009"/>
                  <joint name="joint5"/>
                  <geom class="band" pos="0 0 -0.259" size="0.056 0.004"/>
                  <geom class="look" fromto="0 0 -0.26 0 0.01 -0.2" size="0.053"/>
                  <geom class="look" fromto="0 0.03 -0.19 0 0.085 -0.04" size="0.032"/>
                  <geom class="look" fromto="0 0.075 0 0 0.045 0" size="0.045"/>
                  <body name="link6" euler="1.5707963267948966 0 0" gravcomp="1">
                    <inertial pos="0.06 -0.014 -0.01" mass="1.7" diaginertia="0.002 0.0044 0.0054"/>
                    <joint name="joint6" range="-0.0175 3.7525"/>
                    <geom class="band" pos="0 0 -0.016" size="0.046 0.004"/>
                    <geom class="look" fromto="0 0 0.01 0.07 0.01 0" size="0.044"/>
                    <geom class="look" fromto="0.088 0.04 0 0.088 -0.02 0" size="0.044"/>
                    <body name="link7" pos="0.088 0 0" euler="1.5707963267948966 0 0" gravcomp="1">
                      <inertial pos="0.01 0 0.06" mass="0.74" diaginertia="0.012 0.01 0.005"/>
                      <joint name="joint7"/>
                      <geom class="band" pos="0 0 0.052" size="0.044 0.004"/>
                      <geom class="look" type="cylinder" pos="0 0 0.074" size="0.043 0.018"/>
                      <geom class="band" pos="0 0 0.1" size="0.032 0.008" material="steel"/>
                      <body name="hand" pos="0 0 0.107" euler="0 0 -0.7853981633974483" gravcomp="1">
                        <inertial pos="-0.01 0 0.03" mass="0.73" diaginertia="0.001 0.0025 0.0017"/>
                        <geom class="look" fromto="0 -0.074 0.024 0 0.074 0.024" size="0.028"/>
                        <geom class="look" type="box" pos="0 0 0.065" size="0.009 0.085 0.0015" material="trim"/>
                        <geom name="palm" class="solid" pos="0 0 0.043" size="0.02 0.098 0.022"/>
                        <site name="fingertips" pos="0 0 0.1034" xyaxes="0 0 1 0 -1 0" size="0.002" group="4"/>
                        <camera name="wrist" pos="-0.062 0 0.03" xyaxes="0 1 0 0.9063 0 -0.4226" fovy="70"/>
                        <body name="left_finger" pos="0 0 0.0584" gravcomp="1">
                          <inertial pos="0 0.006 0.02" mass="0.015" diaginertia="4e-6 4e-6 2e-6"/>
                          <joint name="left_finger" class="finger" axis="0 1 0"/>
                          <geom name="left_pad" class="solid" pos="0 0.004 0.028" size="0.009 0.004 0.023"
                                material="trim"/>
                          <geom class="look" type="box" pos="0 0.011 0.02" size="0.0105 0.009 0.015" material="steel"/>
                        </body>
                        <body name="right_finger" pos="0 0 0.0584" gravcomp="1">
                          <inertial pos="0 -0.006 0.02" mass="0.015" diaginertia="4e-6 4e-6 2e-6"/>
                          <joint name="right_finger" class="finger" axis="0 -1 0"/>
                          <geom name="right_pad" class="solid" pos="0 -0.004 0.028" size="0.009 0.004 0.023"
                                material="trim"/>
                          <geom class="look" type="box" pos="0 -0.011 0.02" size="0.0105 0.009 0.015" material="steel"/>
                        </body>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position name="joint1" joint="joint1" class="strong"/>
    <position name="joint2" joint="joint2" class="strong"/>
    <position name="joint3" joint="joint3" class="strong"/>
    <position name="joint4" joint="joint4" class="strong"/>
    <position name="joint5" joint="joint5" class="arm"/>
    <position name="joint6" joint="joint6" class="arm"/>
    <position name="joint7" joint="joint7" class="arm"/>
    <position name="left_finger" joint="left_finger" class="finger"/>
    <position name="right_finger" joint="right_finger" class="finger"/>
  </actuator>
</mujoco>
