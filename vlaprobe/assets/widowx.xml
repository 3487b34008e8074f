<!-- A WidowX 250 S of primitives, from Trossen's published link lengths, joint limits and masses. -->
<mujoco model="widowx">
  <include file="scene.xml"/>
  <compiler angle="radian"/>

  <default>
    <default class="arm">
      <joint axis="0 1 0" armature="0.05"/>
      <!-- Gains follow each joint's inertia: stiffer servos chatter at their force limit. -->
      <position kp="220" kv="6" forcerange="-5 5"/>
      <default class="strong">
        <position kp="500" kv="15" forcerange="-14 14"/>
      </default>
      <default class="look">
        <geom type="box" contype="0" conaffinity="0" group="2" density="0" material="anodised"/>
      </default>
      <!-- Only the hand can reach anything inside the workspace, so only the hand collides. -->
      <default class="solid">
        <geom type="box" contype="1" conaffinity="0" group="2" density="0" material="plastic"/>
      </default>
      <default class="finger">
        <joint type="slide" armature="0.1" range="-0.01 0.042"/>
        <position kp="450" kv="12" forcerange="-20 20"/>
      </default>
    </default>
  </default>

  <asset>
    <material name="anodised" rgba="0.3 0.3 0.315 1" specular="0"/>
    <material name="plastic" rgba="0.29 0.29 0.3 1" specular="0"/>
    <material name="rubber" rgba="0.17 0.17 0.175 1" specular="0"/>
    <material name="servo" rgba="0.42 0.42 0.435 1" specular="0"/>
    <material name="steel" rgba="0.6 0.6 0.62 1" specular="0"/>
  </asset>

  <worldbody>
    <body name="base" childclass="arm">
      <geom class="look" pos="-0.04 0 0.004" size="0.11 0.085 0.004"/>
      <geom class="look" type="cylinder" pos="0 0 0.036" size="0.055 0.032" material="plastic"/>
      <body name="shoulder" pos="0 0 0.072" gravcomp="1">
        <inertial pos="0 0 0.007" mass="0.48" diaginertia="5.9e-4 5.6e-4 3.8e-4"/>
        <joint name="waist" axis="0 0 1" range="-3.14158 3.14158"/>
        <geom class="look" pos="0 0 0.024" size="0.022 0.048 0.028" material="servo"/>
        <body name="upper_arm" pos="0 0 0.03865" gravcomp="1">
          <inertial pos="0.017 0 0.19" mass="0.43" diaginertia="3.6e-3 3.5e-3 4e-4"/>
          <joint name="shoulder" range="-1.88496 1.98968"/>
          <geom class="look" pos="0 0 0.13" size="0.01 0.02 0.13"/>
          <geom class="look" pos="0.03 0 0.25" size="0.034 0.042 0.015" material="servo"/>
          <body name="upper_forearm" pos="0.04975 0 0.25" gravcomp="1">
            <inertial pos="0.108 0 0" mass="0.235" diaginertia="4e-5 8.9e-4 8.9e-4"/>
            <joint name="elbow" range="-2.14675 1.6057"/>
            <geom class="look" pos="0.07 0 0" size="0.07 0.02 0.01"/>
            <geom class="look" pos="0.155 0 0" size="0.019 0.024 0.015" material="servo"/>
            <body name="lower_forearm" pos="0.175 0 0" gravcomp="1">
              <inertial pos="0.037 0 0" mass="0.22" diaginertia="5.9e-5 1.8e-4 1.7e-4"/>
              <joint name="forearm_roll" axis="1 0 0" range="-3.14158 3.14158"/>
              <geom class="look" pos="0.045 0 0" size="0.043 0.018 0.014" material="servo"/>
              <body name="wrist" pos="0.075 0 0" gravcomp="1">
                <inertial pos="0.042 0 0.01" mass="0.085" diaginertia="2.7e-5 3.3e-5 3.1e-5"/>
                <joint name="wrist_angle" range="-1.74533 2.14675"/>
                <geom class="look" pos="0.012 0 0" size="0.02 0.023 0.011"/>
                <geom class="look" pos="0.047 0 0.008" size="0.017 0.014 0.023" material="servo"/>
                <body name="hand" pos="0.065 0 0" gravcomp="1">
                  <inertial pos="0.033 0 0.009" mass="0.11" diaginertia="1e-4 1e-4 1e-4"/>
                  <joint name="wrist_rotate" axis="1 0 0" range="-3.14158 3.14158"/>
                  <geom class="look" pos="0.022 0 0.006" size="0.02 0.016 0.023" material="servo"/>
                  <geom class="look" pos="0.0615 0 0" size="0.0015 0.048 0.005" material="steel"/>
                  <geom name="palm" class="solid" pos="0.051 0 0" size="0.009 0.05 0.018"/>
                  <site name="fingertips" pos="0.108 0 0" size="0.002" group="4"/>
                  <camera name="wrist" pos="0.02 0 -0.06" xyaxes="0 -1 0 -0.342 0 0.9397" fovy="70"/>
                  <body name="left_finger" pos="0.066 0 0" gravcomp="1">
                    <inertial pos="0.014 0.004 0" mass="0.016" diaginertia="2e-6 4e-6 3e-6"/>
                    <joint name="left_finger" class="finger" axis="0 1 0"/>
                    <geom name="left_pad" class="solid" pos="0.024 0.004 0" size="0.024 0.004 0.009"
                          material="rubber"/>
                    <geom class="look" pos="0.006 0.008 0" size="0.009 0.007 0.014" material="servo"/>
                  </body>
                  <body name="right_finger" pos="0.066 0 0" gravcomp="1">
                    <inertial pos="0.014 -0.004 0" mass="0.016" diaginertia="2e-6 4e-6 3e-6"/>
                    <joint name="right_finger" class="finger" axis="0 -1 0"/>
                    <geom name="right_pad" class="solid" pos="0.024 -0.004 0" size="0.024 0.004 0.009"
                          material="rubber"/>
                    <geom class="look" pos="0.006 -0.008 0" size="0.009 0.007 0.014" material="servo"/>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <!-- A servo for each finger grips like a geared pair, and spares the solver a constraint in every step. -->
  <actuator>
    <position name="waist" joint="waist" class="strong"/>
    <position name="shoulder" joint="shoulder" class="strong"/>
    <position name="elbow" joint="elbow" class="strong"/>
    <position name="forearm_roll" joint="forearm_roll" class="arm"/>
    <position name="wrist_angle" joint="wrist_angle" class="arm"/>
    <position name="wrist_rotate" joint="wrist_rotate" class="arm"/>
    <position name="left_finger" joint="left_finger" class="finger"/>
    <position name="right_finger" joint="right_finger" class="finger"/>
  </actuator>
</mujoco>
