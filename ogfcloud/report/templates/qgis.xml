{# QGIS layer styles (QML). #}

{% macro document() %}
<!DOCTYPE qgis>
<qgis version="3.28.0" styleCategories="Symbology">
{{ caller() }}</qgis>
{% endmacro %}

{% macro continuous(stops) %}
{% call document() %}
<pipe>
  <rasterrenderer type="singlebandpseudocolor" band="1" opacity="1" alphaBand="-1" classificationMin="{{ stops[0][0] }}" classificationMax="{{ stops[-1][0] }}">
    <rastershader>
      <colorrampshader colorRampType="INTERPOLATED" classificationMode="1" clip="0" minimumValue="{{ stops[0][0] }}" maximumValue="{{ stops[-1][0] }}">
      {% for value, colour in stops %}
        <item value="{{ value }}" color="{{ colour }}" alpha="255" label="{{ '%.3g' | format(value) }}"/>
      {% endfor %}
      </colorrampshader>
    </rastershader>
  </rasterrenderer>
</pipe>
{% endcall %}
{% endmacro %}

{% macro paletted(legend) %}
{% call document() %}
<pipe>
  <rasterrenderer type="paletted" band="1" opacity="1" alphaBand="-1">
    <colorPalette>
    {% for name, colour in legend.items() %}
      <paletteEntry value="{{ loop.index0 }}" color="{{ colour }}" alpha="255" label="{{ name }}"/>
    {% endfor %}
    </colorPalette>
  </rasterrenderer>
</pipe>
{% endcall %}
{% endmacro %}

{% macro categories(expression, legend) %}
{% call document() %}
<renderer-v2 type="categorizedSymbol" attr="{{ expression }}">
  <categories>
  {% for name in legend %}
    <category value="{{ loop.index0 }}" symbol="{{ loop.index0 }}" label="{{ name }}" render="true"/>
  {% endfor %}
  </categories>
  <symbols>
  {% for rgba in legend.values() %}
    <symbol name="{{ loop.index0 }}" type="fill" alpha="1">
      <layer class="SimpleFill" enabled="1">
        <Option type="Map">
          <Option name="color" type="QString" value="{{ rgba | join(',') }}"/>
          <Option name="outline_color" type="QString" value="31,41,51,90"/>
          <Option name="outline_width" type="QString" value="0.1"/>
        </Option>
      </layer>
    </symbol>
  {% endfor %}
  </symbols>
</renderer-v2>
<layerGeometryType>2</layerGeometryType>
{% endcall %}
{% endmacro %}
