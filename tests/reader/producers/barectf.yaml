--- !<tag:barectf.org,2020/3/config>
trace:
  type:
    $include: [stdint.yaml, stdreal.yaml, stdmisc.yaml]
    native-byte-order: little-endian
    uuid: auto
    clock-types:
      timer:
        frequency: 32768
        offset: {seconds: 1500000000, cycles: 99}
        $c-type: uint64_t
    data-stream-types:
      main:
        $is-default: true
        $default-clock-type-name: timer
        $features:
          event-record:
            timestamp-field-type: uint16
        packet-context-field-type-extra-members:
          - board: string
        event-record-common-context-field-type:
          class: structure
          members:
            - core: uint8
        event-record-types:
          reading:
            payload-field-type:
              class: structure
              members:
                - small: {field-type: {class: signed-integer, size: 5, alignment: 1}}
                - wide: {field-type: {class: unsigned-integer, size: 61, alignment: 1}}
                - state: {field-type: {class: unsigned-enumeration, size: 2, mappings: {IDLE: [0], BUSY: [[1, 2]]}}}
                - volts: double
                - label: string
                - history: {field-type: {class: dynamic-array, element-field-type: uint16}}
